"""The window of a basket: the later baskets of its customer, in which the consequent of a rule must occur."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from fimjob.errors import InvalidInput
from fimjob.spec.input import Input

_DURATION = re.compile(r"([1-9][0-9]{0,5})([mhd])")
_SECONDS_BY_UNIT = {"m": 60, "h": 3600, "d": 86_400}

Within = Annotated[
    str | None,
    Meta(description="A consequent must follow in the customer's baskets within this time, such as 30m, 12h or 14d."),
]
NextBaskets = Annotated[
    Annotated[int, Meta(ge=1, le=1_000_000)] | None,
    Meta(description="A consequent must follow in one of the customer's next N baskets."),
]


class Window(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The options `within` and `next_baskets`, exactly one of which is set."""

    within: str | None = None
    next_baskets: int | None = None

    @classmethod
    def from_options(cls, within: str | None, next_baskets: int | None) -> Window | None:
        """Validate the two options. Return None if neither is set."""
        if within is None:
            return None if next_baskets is None else cls(next_baskets=next_baskets)
        if next_baskets is not None:
            raise InvalidInput(
                f"`within={within}` and `next_baskets={next_baskets}` each define a window; set only one"
            )
        if not _DURATION.fullmatch(within):
            raise InvalidInput(
                f"`within` must be an integer from 1 to 999999 with the unit m, h or d, such as 14d, not {within!r}"
            )
        return cls(within)

    @property
    def microseconds(self) -> int:
        """The duration of `within`."""
        assert self.within
        return int(self.within[:-1]) * _SECONDS_BY_UNIT[self.within[-1]] * 1_000_000

    def format_option(self) -> str:
        return f"`within={self.within}`" if self.within else f"`next_baskets={self.next_baskets}`"

    def validate_input(self, options: Input) -> None:
        """Raise `InvalidInput` if `options` lack a column that the window needs, or have one that it cannot use."""
        if missing := [f"`{name}`" for name in ("customer_column", "time_column") if getattr(options, name) is None]:
            raise InvalidInput(f"rules with {self.format_option()} need {' and '.join(missing)}")
        if options.value_column is not None:
            raise InvalidInput(
                f"`value_column` cannot be combined with {self.format_option()}: windows overlap, so a line would be "
                "summed several times"
            )
