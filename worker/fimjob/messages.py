"""Formatting helpers for user-facing messages."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import takewhile
from operator import eq
lazy from difflib import SequenceMatcher, get_close_matches

# Control characters, line separators, and the marks that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# The words of snake_case, kebab-case, camelCase and prose.
_WORD = re.compile(r"[^\W_](?:[^\W_A-Z]+|[A-Z]+)?")


def escape_control_characters(text: str) -> str:
    """The text with each character that a terminal would act on written as an escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def format_count(number: int, noun: str) -> str:
    """Such as "1 rule" or "1,024 rules", from "rule" or "rules"."""
    return f"{number:,} {noun.removesuffix('s')}{'' if number == 1 else 's'}"


def format_suggestion(query: str, known_names: Iterable[str], format_name: Callable[[str], str] = str) -> str:
    """Return a "did you mean" suffix for the name closest to `query`, ignoring case, or "" if none is close."""

    def compute_similarity(name: str) -> tuple[float, int]:
        # People rarely mistype the start of a word, so of two names that are as close, the one that starts alike wins.
        return SequenceMatcher(None, name, typed).ratio(), sum(takewhile(bool, map(eq, name, typed, strict=False)))

    typed = query.casefold()
    names = {name.casefold(): name for name in reversed(list(known_names))}
    matches = [name for name in get_close_matches(typed, names, n=20) if is_close_name(query, names[name])]
    return f"; did you mean {format_name(names[max(matches, key=compute_similarity)])}?" if matches else ""


def is_close_name(query: str, name: str) -> bool:
    """Whether `query` nearly equals `name`, or each of its words is close to one in `name`.

    A shared word is not enough: weight_column is no misspelling of item_column.
    """
    query_words, name_words = ([word.casefold() for word in _WORD.findall(text)] for text in (query, name))
    is_nearly_equal = SequenceMatcher(None, "".join(query_words), "".join(name_words)).ratio() >= 0.85
    return is_nearly_equal or all(get_close_matches(word, name_words) for word in query_words)


def format_list(values: Sequence[object], max_values: int = 5) -> str:
    """Such as "'tea', 'jam' and 12 more"."""
    preview = ", ".join(f"{value!r:.60}" for value in values[:max_values])
    return f"{preview} and {len(values) - max_values:,} more" if len(values) > max_values else preview


def format_choices(query: str, known_names: Collection[str]) -> str:
    """Return a message suffix that suggests the closest of `known_names`, or else lists them all."""
    return format_suggestion(query, known_names) or f"; choose from {', '.join(known_names)}"
