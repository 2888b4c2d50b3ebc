"""What to find: itemsets, pairs or rules."""

import math
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import force_setattr

from fimjob.errors import InvalidInput
from fimjob.messages import format_choices
from fimjob.spec.input import Column
from fimjob.spec.model import Item, Model
from fimjob.spec.window import NextBaskets, Window, Within

# The measures that read the count that the null model of `adjust_for` expects.
ADJUSTED_MEASURES = ("expected_count", "adjusted_lift", "adjusted_leverage")
MEASURES = (
    "support",
    "confidence",
    "reverse_confidence",
    "lift",
    "antecedent_support",
    "consequent_support",
    "leverage",
    "conviction",
    "jaccard",
    "cosine",
    "kulczynski",
    "certainty",
    "zhangs_metric",
    "h_confidence",
    "imbalance",
    "phi",
    "odds_ratio",
    "chi_squared",
    "fisher_p",
    "log_fisher_p",
    "lift_low",
    *ADJUSTED_MEASURES,
)
# The measures by which the best rule has the lowest value.
LOWEST_FIRST = ("fisher_p", "log_fisher_p", "log_change_p")
# The numeric columns that compare a row with its baseline.
CHANGE_MEASURES = ("change", "log_change_p")
# The measures that increase with the co-occurrence count. The best substitutes have the lowest values.
_ASSOCIATION_MEASURES = frozenset(MEASURES) - {
    "support",
    "antecedent_support",
    "consequent_support",
    "imbalance",
    "chi_squared",
    "expected_count",
}
# The rankings that a row's count bounds, so that `top_k` can find its own threshold.
_COUNT_BOUNDED_RANKINGS = ("count", "leverage", "adjusted_leverage", "log_fisher_p")
_PAIR_MEASURES = ("support", "confidence", "reverse_confidence", "lift")
_RULE_MEASURES = ("support", "confidence", "lift")

# The columns that take a pass over the baskets, each with the option that adds it.
AGGREGATE_COLUMNS = {"value": "value_column", "distinct": "distinct_column"}

_THRESHOLD_HINT = "give `min_support` (such as 1%) or `min_count`"

_MAX_EXACT_INTEGER = (1 << 53) - 1
Positive = Annotated[int, Meta(ge=1, le=_MAX_EXACT_INTEGER)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
# The schema has these bounds, but `MiningOptions` checks them itself, to give a specific hint.
Support = Annotated[float, Meta(extra_json_schema={"exclusiveMinimum": 0, "maximum": 1})]

MinHConfidence = Annotated[
    Fraction | None, Meta(description="Keep rows whose count is at least this fraction of their most frequent item's.")
]
MinLift = Annotated[Annotated[float, Meta(ge=0)] | None, Meta(description="Keep rows with at least this lift.")]
MinAdjustedLift = Annotated[
    Annotated[float, Meta(ge=0)] | None,
    Meta(description="Keep rows with at least this adjusted lift: the count over that which `adjust_for` expects."),
]
Include = Annotated[tuple[Item, ...], Meta(description="Keep rows that hold all of these items.")]
Significance = Annotated[
    Annotated[float, Meta(gt=0, lt=1)] | None,
    Meta(
        description="Keep rows that chance does not explain, with at most this risk, such as 0.05, of even one "
        "false finding. A rule must also beat its shorter rules. With `baseline`, keep the rows that changed."
    ),
]
ChangeSignificance = Annotated[
    Annotated[float, Meta(gt=0, lt=1)] | None,
    Meta(description="Keep the rows that changed, with at most this chance, such as 0.05, of even one false change."),
]
NullModel = Literal["basket-size", "none"]
AdjustFor = Annotated[
    NullModel,
    Meta(
        description="What chance means for `significance` and the adjusted measures: items are independent among "
        "baskets of about one size, or with none among all baskets."
    ),
]
Measures = Annotated[
    tuple[str, ...], Meta(description=f"The columns after count: none, all, or any of {', '.join(MEASURES)}.")
]


class SelectionOptions(Model, frozen=True):
    """The options that filter and rank rows of any kind, mined or scored."""

    different: Annotated[
        Column | None,
        Meta(description="Keep rows in which no two items have one value in this column of `labels` or a long input."),
    ] = None
    same: Annotated[
        Column | None,
        Meta(description="Keep rows in which all items have one value in this column of `labels` or a long input."),
    ] = None
    min_distinct: Annotated[
        Positive | None, Meta(description="Keep rows whose baskets have this many values of `distinct_column`.")
    ] = None
    top_k: Annotated[
        Positive | None, Meta(description="Keep the k best rows by the ranking and all that tie with the last, sorted.")
    ] = None
    sort_by: Annotated[
        str | None,
        Meta(
            description="Rank and store the rows by count, a measure, value or distinct, best first. "
            "Unset, rules rank by leverage if they have no threshold, else by confidence with `top_per_antecedent` "
            "or `flat`, else by lift; substitutes by leverage; and other rows by count. "
            "With `significance`, lift and leverage are the adjusted ones. With `baseline`, all rank by log_change_p."
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.different is not None and self.different == self.same:
            raise InvalidInput(f"`different` and `same` cannot both name the column {self.same!r}")
        if self.sort_by is not None:
            _validate_measure("sort_by", self.sort_by, ("count", *MEASURES, *AGGREGATE_COLUMNS, *CHANGE_MEASURES))

    def get_ranking(self, kind: str) -> str:
        """Return the column that ranks rows of this `kind`: "itemsets", "pairs" or "rules"."""
        if kind == "itemsets" and self.sort_by in MEASURES[1:]:
            raise InvalidInput(f"itemsets have no {self.sort_by}: `sort_by` takes count, support, value or distinct")
        return self.sort_by or ("lift" if kind == "rules" else "count")

    @property
    def is_ranked(self) -> bool:
        return bool(self.top_k or self.sort_by)

    @property
    def drops_rows(self) -> bool:
        """Whether some mined rows may be omitted from the result."""
        return bool(self.top_k or self.min_distinct) or self.filters_by_null_model

    @property
    def filters_by_null_model(self) -> bool:
        """Whether `significance` or a bound on the adjusted lift is set."""
        return False

    @property
    def depends_on_aggregates(self) -> bool:
        """Whether a filter or the ranking reads a row's `value` or `distinct`."""
        return bool(self.min_distinct) or self.sort_by in AGGREGATE_COLUMNS

    @property
    def is_lower_tail(self) -> bool:
        """Whether the rows are substitutes, which are tested and ranked for a count below expectation."""
        return False


class MiningOptions(SelectionOptions, frozen=True):
    """The options that itemsets, pairs and rules share."""

    min_support: Annotated[
        Support | str | None, Meta(description="The least share of baskets that hold a row's items: 0.01 or 1%.")
    ] = None
    min_count: Annotated[
        Positive | None,
        Meta(description="The fewest baskets that hold a row's items. With a least support too, both must hold."),
    ] = None
    exclude: Annotated[tuple[Item, ...], Meta(description="Ignore these items. Their baskets still count.")] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.get_ranking(type(self).__name__.lower())
        if self.support is not None and not 0 < self.support <= 1:
            raise InvalidInput(
                f"`min_support` must be above 0 and at most 1, such as 0.01 or 1%, not {self.min_support!r}; "
                "for a number of baskets use `min_count`"
            )

    @property
    def support(self) -> float | None:
        """`min_support` as a fraction."""
        if not isinstance(self.min_support, str):
            return self.min_support
        text = self.min_support.strip()
        try:
            # Moving the decimal point in the text rounds once, where dividing by 100 would round twice.
            return float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text)
        except ValueError:
            return math.nan

    @property
    def has_threshold(self) -> bool:
        return self.min_support is not None or self.min_count is not None

    @property
    def threshold_error(self) -> str | None:
        """The error message if the job lacks a required threshold, else None. It can be planned either way."""
        if self.has_threshold or self.has_dynamic_threshold:
            return None
        if not self.top_k:
            return (
                f"a threshold is missing: {_THRESHOLD_HINT}, or ask for the best rows of all with `top_k` (such as 50)"
            )
        bounded = "count" if isinstance(self, Itemsets) else "adjusted_leverage, count, leverage or log_fisher_p"
        return f"`top_k` by {self.ranking} needs a threshold: {_THRESHOLD_HINT}, or set `sort_by` to {bounded}"

    @property
    def has_dynamic_threshold(self) -> bool:
        """Whether `top_k` determines the threshold. Ranked by count, it does so even above an explicit threshold."""
        if self.top_k is None or self.is_lower_tail:
            return False
        return self.ranking == "count" or (self.ranking in _COUNT_BOUNDED_RANKINGS and not self.has_threshold)

    @property
    def ranking(self) -> str:
        """The column that ranks the rows."""
        return self.get_ranking(type(self).__name__.lower())

    def _reject_excluded(self, option: str, items: tuple[Item, ...]) -> None:
        if conflicts := _to_item_names(items) & _to_item_names(self.exclude):
            raise InvalidInput(f"{min(conflicts)!r} is in both `{option}` and `exclude`; remove it from one")


class Itemsets(MiningOptions, frozen=True):
    """Find itemsets."""

    kind: Annotated[
        Literal["frequent", "closed", "maximal", "generators"],
        Meta(
            description="Which frequent itemsets to keep: all, closed (no superset has the same count), "
            "maximal (no superset is frequent) or generators (no subset has the same count)."
        ),
    ] = "frequent"
    min_length: Annotated[Positive, Meta(description="The fewest items in an itemset.")] = 1
    max_length: Annotated[Positive | None, Meta(description="The most items in an itemset.")] = None
    min_h_confidence: MinHConfidence = None
    significance: ChangeSignificance = None
    include: Include = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._reject_excluded("include", self.include)
        _check_lengths(self.min_length, self.max_length, self.include)

    @property
    def threshold_error(self) -> str | None:
        if self.kind == "maximal" and self.top_k and not self.has_threshold:
            return f"maximal itemsets need a threshold, also with `top_k`: {_THRESHOLD_HINT}"
        return super().threshold_error

    @property
    def has_dynamic_threshold(self) -> bool:
        return self.kind != "maximal" and super().has_dynamic_threshold


class Pairs(MiningOptions, frozen=True):
    """Find pairs."""

    min_confidence: Annotated[
        Fraction | None, Meta(description="Keep pairs whose count is at least this fraction of their rarer item's.")
    ] = None
    min_h_confidence: MinHConfidence = None
    min_lift: MinLift = None
    max_lift: Annotated[
        Annotated[float, Meta(ge=0, le=_MAX_EXACT_INTEGER)] | None,
        Meta(
            description="Keep pairs with at most this lift. Up to 1 they are substitutes, which are tested and "
            "ranked for being seen too rarely."
        ),
    ] = None
    min_adjusted_lift: MinAdjustedLift = None
    max_adjusted_lift: Annotated[
        Annotated[float, Meta(ge=0, le=_MAX_EXACT_INTEGER)] | None,
        Meta(
            description="Keep pairs with at most this adjusted lift. Up to 1 they are substitutes, "
            "including those that large baskets give a lift above 1."
        ),
    ] = None
    min_expected: Annotated[
        Annotated[float, Meta(gt=0, le=_MAX_EXACT_INTEGER)] | None,
        Meta(
            description="Keep pairs that chance would put in at least this many baskets. With no other threshold, "
            "that includes pairs that no basket holds."
        ),
    ] = None
    significance: Significance = None
    adjust_for: AdjustFor = "basket-size"
    include: Include = ()
    measures: Measures = _PAIR_MEASURES

    def __post_init__(self) -> None:
        super().__post_init__()
        self._reject_excluded("include", self.include)
        if (included_count := len(_to_item_names(self.include))) > 2:
            raise InvalidInput(
                f"`include` lists {included_count} items, but a pair must hold all of them and has only two"
            )
        for measure in ("lift", "adjusted_lift"):
            minimum, maximum = getattr(self, f"min_{measure}"), getattr(self, f"max_{measure}")
            if maximum is not None and (minimum or 0) > maximum:
                raise InvalidInput(f"`min_{measure}` ({minimum}) is above `max_{measure}` ({maximum})")
        if self.is_lower_tail and self.sort_by is None:
            is_adjusted = self.significance or self.max_adjusted_lift is not None
            force_setattr(self, "sort_by", _get_default_ranking("leverage", bool(is_adjusted), self.adjust_for))
        force_setattr(self, "measures", _resolve_measures(self, _PAIR_MEASURES))

    @property
    def filters_by_null_model(self) -> bool:
        return bool(self.significance or self.min_adjusted_lift) or self.max_adjusted_lift is not None

    @property
    def has_threshold(self) -> bool:
        return super().has_threshold or self.min_expected is not None

    @property
    def threshold_error(self) -> str | None:
        if self.is_lower_tail and not self.has_threshold:
            option = "max_lift" if is_substitute_search(self.max_lift) else "max_adjusted_lift"
            return f"a threshold is missing: with `{option}`, give `min_expected` (such as 10)"
        return super().threshold_error

    @property
    def is_lower_tail(self) -> bool:
        return is_substitute_search(self.max_lift, self.max_adjusted_lift)


class Rules(MiningOptions, frozen=True, kw_only=True):
    """Find association rules."""

    min_confidence: Annotated[
        Fraction | None,
        Meta(
            description="Keep rules that hold in at least this fraction of their antecedent's baskets. "
            "Required with a threshold."
        ),
    ] = None
    min_lift: MinLift = None
    min_adjusted_lift: MinAdjustedLift = None
    significance: Significance = None
    adjust_for: AdjustFor = "basket-size"
    min_improvement: Annotated[
        Fraction | None,
        Meta(
            description="Keep rules whose confidence is at least this much above that of every shorter rule, "
            "the one with an empty antecedent included."
        ),
    ] = None
    min_length: Annotated[Positive, Meta(description="The fewest items in a rule, on both sides together.")] = 2
    max_length: Annotated[
        Annotated[int, Meta(ge=2, le=_MAX_EXACT_INTEGER)] | None,
        Meta(description="The most items in a rule, on both sides together."),
    ] = None
    max_consequent_length: Annotated[Positive, Meta(description="The most items in a consequent.")] = 1
    antecedent: Annotated[tuple[Item, ...], Meta(description="Allow only these items in an antecedent.")] = ()
    consequent: Annotated[tuple[Item, ...], Meta(description="Allow only these items in a consequent.")] = ()
    include: Include = ()
    prune_redundant: Annotated[
        bool,
        Meta(description="Drop a rule when a part of its antecedent gives the same consequent as confidently."),
    ] = False
    top_per_consequent: Annotated[
        Positive | None, Meta(description="Keep at most this many rules for each consequent: the best by the ranking.")
    ] = None
    top_per_antecedent: Annotated[
        Positive | None, Meta(description="Keep at most this many rules for each antecedent: the best by the ranking.")
    ] = None
    flat: Annotated[
        bool,
        Meta(description="Give one-to-one rules in plain columns, each with its rank among its antecedent's rules."),
    ] = False
    within: Within = None
    next_baskets: NextBaskets = None
    repeats: Annotated[
        Literal["keep", "drop", "only"],
        Meta(description="With a window, whether to keep or drop the rules whose consequent is in their antecedent."),
    ] = "keep"
    measures: Measures = _RULE_MEASURES

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.has_threshold and self.min_confidence is None:
            raise InvalidInput("`min_confidence` is required for rules with a threshold; 0 keeps them all")
        self._reject_excluded("antecedent", self.antecedent)
        self._reject_excluded("consequent", self.consequent)
        antecedent_names = _to_item_names(self.antecedent)
        if window := self.window:
            if self.include:
                raise InvalidInput(
                    f"`include` cannot be combined with {window.format_option()}, because an item may be on either "
                    "side; use `antecedent` or `consequent`"
                )
        elif self.repeats != "keep":
            raise InvalidInput(f"`repeats={self.repeats}` needs `within` or `next_baskets`")
        elif len(antecedent_names) == 1 and antecedent_names == _to_item_names(self.consequent):
            raise InvalidInput(f"`antecedent` and `consequent` cannot both allow only {self.antecedent[0]!r}")
        if self.flat:
            if self.max_length not in (None, 2):
                raise InvalidInput(f"`flat` rules have two items, so `max_length` cannot be {self.max_length}")
            force_setattr(self, "max_length", 2)
        self._reject_excluded("include", self.include)
        _check_lengths(self.min_length, self.max_length, self.include)
        force_setattr(self, "measures", _resolve_measures(self, _RULE_MEASURES))

    def get_ranking(self, kind: str) -> str:
        if self.sort_by is not None:
            return self.sort_by
        if self.top_k and not self.has_threshold:
            return _get_default_ranking("leverage", bool(self.significance), self.adjust_for)
        if self.top_per_antecedent or self.flat:
            return "confidence"
        return _get_default_ranking("lift", bool(self.significance), self.adjust_for)

    @property
    def filters_by_null_model(self) -> bool:
        return bool(self.significance or self.min_adjusted_lift)

    @property
    def window(self) -> Window | None:
        return Window.from_options(self.within, self.next_baskets)

    @property
    def has_dynamic_threshold(self) -> bool:
        return not self.has_threshold and super().has_dynamic_threshold

    @property
    def is_ranked(self) -> bool:
        return super().is_ranked or self.flat or bool(self.top_per_antecedent or self.top_per_consequent)

    @property
    def drops_rows(self) -> bool:
        return super().drops_rows or bool(self.top_per_antecedent or self.top_per_consequent)

    @property
    def needs_generalizations(self) -> bool:
        """Whether a rule is compared with generalizations that the job's other options may exclude from mining."""
        omits_generalizations = (
            bool(self.include) or self.min_length > 2 or self.has_dynamic_threshold or self.repeats == "only"
        )
        requires_improvement = self.significance is not None or self.min_improvement is not None
        return requires_improvement or (self.prune_redundant and omits_generalizations)


def is_substitute_search(*max_lifts: float | None) -> bool:
    """Whether one of these values of `max_lift` and `max_adjusted_lift` selects substitutes."""
    return any(max_lift is not None and max_lift <= 1 for max_lift in max_lifts)


def _get_default_ranking(measure: str, is_adjusted: bool, adjust_for: NullModel) -> str:
    """Return `measure`, or its adjusted form. With `adjust_for=none`, the two are equal."""
    return f"adjusted_{measure}" if is_adjusted and adjust_for != "none" else measure


def _resolve_measures(options: Pairs | Rules, defaults: tuple[str, ...]) -> tuple[str, ...]:
    """Normalize `options.measures`. The defaults gain `adjusted_lift` if the null model selects the rows."""
    if options.measures == defaults and options.filters_by_null_model:
        return (*defaults, "adjusted_lift")
    return normalize_measures(options.measures)


def is_lowest_first(column: str, is_lower_tail: bool = False) -> bool:
    """Whether the best row has the lowest value in this column."""
    return column in (_ASSOCIATION_MEASURES if is_lower_tail and column in MEASURES else LOWEST_FIRST)


def _check_lengths(min_length: int, max_length: int | None, include: tuple[Item, ...]) -> None:
    if max_length is not None:
        if min_length > max_length:
            raise InvalidInput(f"`min_length` ({min_length}) is above `max_length` ({max_length})")
        if (included_count := len(_to_item_names(include))) > max_length:
            raise InvalidInput(f"`include` lists {included_count} items, but `max_length` is {max_length}")


def _to_item_names(items: tuple[Item, ...]) -> set[str]:
    """Convert items to text, since the command line cannot distinguish 7 from "7"."""
    return {str(item) for item in items}


def normalize_measures(names: tuple[str, ...]) -> tuple[str, ...]:
    for keyword, measures in (("none", ()), ("all", MEASURES)):
        if keyword in names:
            if len(names) > 1:
                raise InvalidInput(f"`measures` lists {keyword} together with other measures")
            return measures
    for name in names:
        _validate_measure("measures", name, MEASURES)
    return tuple(dict.fromkeys(names))


def _validate_measure(option: str, name: str, known: tuple[str, ...]) -> None:
    if name not in known:
        raise InvalidInput(f"`{option}` has the unknown measure {name!r}{format_choices(name, known)}")
