"""Parses a column expression into a tree of `ColumnRef`s.

    sum     = product {("+" | "-") product}
    product = operand {"*" operand}
    operand = column | number | function "(" column ")" | "(" sum ")"

Column names may contain spaces, operators and parentheses, so an operand is the longest text that names a column.
"""

import re
from collections.abc import Callable

from fimjob.io.input.column_ref import ColumnRef, ColumnSource

DATE_FUNCTIONS = ("date", "month", "quarter", "year", "week", "weekday", "hour")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2}
_OPERAND_END = re.compile(r"[-+*)]|\Z")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_CALL = re.compile(rf"({'|'.join(DATE_FUNCTIONS)})\s*\(", re.IGNORECASE)
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
# Bounds the recursion depth of parsing and evaluation.
_MAX_OPERATOR_COUNT = 100


class UnknownOperand(LookupError):
    """The text is no valid expression. `name` is the part of it that should have been a column."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def parse_expression(text: str, find_column: Callable[[str], ColumnRef | None], has_header: bool) -> ColumnRef:
    """Return the root of the expression. An integer operand is a number if `has_header`, and else a position."""
    if len(re.findall(r"[-+*(]", text)) > _MAX_OPERATOR_COUNT:
        raise UnknownOperand(text)
    parser = _Parser(text, find_column, has_header)
    root = parser.parse_operation()
    if parser.remainder or all(leaf.source is ColumnSource.LITERAL for leaf in root.iter_leaves()):
        raise UnknownOperand(text)
    return root


class _Parser:
    def __init__(self, text: str, find_column: Callable[[str], ColumnRef | None], has_header: bool) -> None:
        self._text = text
        self._find_column = find_column
        self._has_header = has_header
        self.remainder = text.strip()

    def parse_operation(self, min_precedence: int = 1) -> ColumnRef:
        left = self._parse_operand()
        while (precedence := _PRECEDENCE.get(operator := self.remainder[:1], 0)) >= min_precedence:
            self._advance(1)
            right = self.parse_operation(precedence + 1)
            name = f"{_format_operand(left, precedence)} {operator} {_format_operand(right, precedence + 1)}"
            left = ColumnRef(ColumnSource.COMPUTED, 0, name, operator, (left, right))
        return left

    def _parse_operand(self) -> ColumnRef:
        if column := self._parse_column(allows_position=not self._has_header):
            return column
        if call := _CALL.match(self.remainder):
            self._advance(call.end())
            if (column := self._parse_column(allows_position=True)) is None:
                raise UnknownOperand(self.remainder.partition(")")[0].strip() or self._text)
            function = call[1].lower()
            return self._close(ColumnRef(ColumnSource.COMPUTED, 0, f"{function}({column.name})", function, (column,)))
        if self.remainder.startswith("("):
            self._advance(1)
            return self._close(self.parse_operation())
        if (number := _NUMBER.match(self.remainder)) and _OPERAND_END.match(self.remainder[number.end() :].lstrip()):
            self._advance(number.end())
            return ColumnRef(ColumnSource.LITERAL, 0, number[0])
        # Without spaces around it, an operator is more likely part of a mistyped name.
        raise UnknownOperand(re.split(r"\s[-+*]\s", self.remainder)[0].strip() or self._text)

    def _parse_column(self, allows_position: bool) -> ColumnRef | None:
        ends = [match.start() for match in _OPERAND_END.finditer(self.remainder)]
        for end in reversed(ends):
            name = self.remainder[:end].strip()
            if quoted := _QUOTED.fullmatch(name):
                name = quoted[1] or quoted[2] or ""
            elif name.isdigit() and not allows_position:
                continue
            if name and (column := self._find_column(name)):
                self._advance(end)
                return column
        return None

    def _close(self, ref: ColumnRef) -> ColumnRef:
        if not self.remainder.startswith(")"):
            raise UnknownOperand(self._text)
        self._advance(1)
        return ref

    def _advance(self, length: int) -> None:
        self.remainder = self.remainder[length:].lstrip()


def _format_operand(ref: ColumnRef, min_precedence: int) -> str:
    return f"({ref.name})" if _PRECEDENCE.get(ref.operator, min_precedence) < min_precedence else str(ref.name)
