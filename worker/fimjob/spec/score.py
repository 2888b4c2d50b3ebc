"""The options of a `score` job, which counts input rows instead of mining."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import force_setattr

from fimjob.spec.mining import AdjustFor, ChangeSignificance, SelectionOptions, normalize_measures
from fimjob.spec.window import NextBaskets, Window, Within


class Score(SelectionOptions, frozen=True):
    """Count given itemsets, pairs or rules: a result, or any table with its item columns."""

    rows: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="A result, or any table with a result's item columns."),
    ] = None
    measures: Annotated[
        tuple[str, ...] | None,
        Meta(
            description="The columns after count, for pairs and rules. Unset: those of the rows, else the usual ones."
        ),
    ] = None
    adjust_for: AdjustFor = "basket-size"
    within: Within = None
    next_baskets: NextBaskets = None
    significance: ChangeSignificance = None
    list_baskets: Annotated[
        bool, Meta(description="Repeat each row for every basket that holds it, and add that basket's key.")
    ] = False
    rows_sheet: Annotated[str | None, Meta(description="The sheet with the rows, if their workbook has several.")] = (
        None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.measures is not None:
            force_setattr(self, "measures", normalize_measures(self.measures))

    @property
    def window(self) -> Window | None:
        """The window that replaces the one that the rows were mined with."""
        return Window.from_options(self.within, self.next_baskets)
