"""The conditions of `where` and `basket_where`, parsed from text such as "quantity > 0"."""

import re
from datetime import date, timedelta
from typing import NamedTuple

from fimjob.errors import InvalidInput

_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_CONDITION = re.compile(
    rf"\s*(?P<column>{_QUOTED}|[^=<>!]+?)"
    r"(?:\s*(?P<sign>[=!<>]=|<>|[=<>])\s*|\s+(?P<not>not\s+)?(?P<word>in(?=\s*[(\[]|\s[^=<>]*$)|startswith|contains)\b\s*)"
    r"(?P<value>[^\s=<>].*?)\s*",
    re.IGNORECASE | re.DOTALL,
)
# `today` or `today-90d` as a whole value. Quoted text is matched too, so that it can be stepped over.
_TODAY = re.compile(rf"{_QUOTED}|(?:^|(?<=[(\[,])) *(today)(?: *([-+]) *(\d{{1,5}}) *d)? *(?=$|[)\],])", re.IGNORECASE)


class Condition(NamedTuple):
    """One condition. `in` is "=" with several values, and `!=` is a negated "=". A quoted value is never a number."""

    column: str
    operator: str
    values: tuple[str, ...]
    is_quoted: bool
    is_negated: bool
    option: str = "where"
    date_format: str | None = None


def parse_condition(text: str, option: str = "where", date_format: str | None = None) -> Condition:
    """Parse `column operator value`. `option` is the one that messages name."""
    match = _match_condition(text, option)
    operator = (match["sign"] or match["word"]).lower()
    values = [match["value"]]
    if operator == "in":
        values = [value.strip() for value in re.findall(rf"\s*({_QUOTED}|[^,]+)", values[0].strip("()[]"))]
    elif not re.fullmatch(_QUOTED, values[0]) and re.search(r"(?i)\s(and|or|&+|\|+)\s.*[=<>]", values[0]):
        raise InvalidInput(f"`{option}` takes one condition at a time, not {text!r}; repeat it, or use 'in (a, b)'")
    return Condition(
        _strip_quotes(match["column"]),
        "=" if operator in ("==", "!=", "<>", "in") else operator,
        tuple(map(_strip_quotes, values)),
        is_quoted=all(re.fullmatch(_QUOTED, value) for value in values),
        is_negated=bool(match["not"]) or operator in ("!=", "<>"),
        option=option,
        date_format=date_format,
    )


def resolve_today(text: str, today: date, option: str = "where") -> str:
    """Replace `today` and `today-90d` in the condition by dates, so that it means the same on any later day."""

    def format_date(date_match: re.Match[str]) -> str:
        return (
            str(today + timedelta(int(f"{date_match[2]}{date_match[3]}") if date_match[3] else 0))
            if date_match[1]
            else date_match[0]
        )

    match = _match_condition(text, option)
    if (match["word"] or "in").lower() != "in":
        return text
    return text[: match.start("value")] + _TODAY.sub(format_date, match["value"]) + text[match.end("value") :]


def _match_condition(text: str, option: str) -> re.Match[str]:
    if not (match := _CONDITION.fullmatch(text)):
        raise InvalidInput(
            f"`{option}` takes a column, an operator and a value, such as 'quantity > 0', not {text!r}; "
            "the operators are =, !=, <, <=, >, >=, and [not] in, startswith, contains"
        )
    return match


def _strip_quotes(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text
