"""A whole job: the `spec` of a FIMJob."""

import re
from typing import Annotated

from msgspec import Meta

from fimjob.errors import InvalidInput
from fimjob.spec.cluster import ClusterOptions
from fimjob.spec.input import Input
from fimjob.spec.mining import AGGREGATE_COLUMNS, CHANGE_MEASURES, Itemsets, Pairs, Rules, SelectionOptions
from fimjob.spec.model import Model
from fimjob.spec.quantity import parse_memory
from fimjob.spec.recommend import MATCHING_KINDS, Evaluate, Recommend
from fimjob.spec.score import Score

MINING_KINDS = {"itemsets": Itemsets, "pairs": Pairs, "rules": Rules}
# Every kind of job: those that mine, and those that take input rows. For the latter, the option that names the rows.
JOB_KINDS = {**MINING_KINDS, "score": Score, **MATCHING_KINDS}
INPUT_ROWS_OPTIONS = {"score": "rows", "recommend": "rules", "evaluate": "rules"}
JOB_KIND_ERROR = f"give exactly one of itemsets, pairs and rules, or else {' or '.join(INPUT_ROWS_OPTIONS)}"

_URL_WITH_SECRET = re.compile(r"\w+://([^/]*@|[^/]*:.*@|.*\?[\w-]+=)")


class Output(Model, frozen=True):
    """Where the result goes."""

    path: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(
            description="A Parquet directory or one .parquet, .arrow, .xlsx, .csv, .jsonl or .txt file. May be a URL."
        ),
    ] = None
    overwrite: Annotated[
        bool, Meta(description="Replace an earlier result, once the new one is ready. Other files are never removed.")
    ] = False
    escape_formulas: Annotated[
        bool,
        Meta(description="Put an apostrophe before CSV text that a spreadsheet would run. Off suits databases."),
    ] = True


class Job(ClusterOptions, frozen=True):
    """One mining job."""

    input: Annotated[Input, Meta(description="Where the baskets are and how to read them.")] = Input()
    itemsets: Annotated[Itemsets | None, Meta(description="Find itemsets. Give only one kind of job.")] = None
    pairs: Annotated[Pairs | None, Meta(description="Find pairs of items.")] = None
    rules: Annotated[Rules | None, Meta(description="Find association rules.")] = None
    score: Annotated[Score | None, Meta(description="Count given itemsets, pairs or rules.")] = None
    recommend: Annotated[Recommend | None, Meta(description="Recommend items for each basket from given rules.")] = None
    evaluate: Annotated[Evaluate | None, Meta(description="Measure the recommendations of given rules.")] = None
    output: Annotated[Output, Meta(description="Where the result goes.")] = Output()
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=4096)] | None,
        Meta(description="The most threads that a process works on. The default is every core that it may use."),
    ] = None
    beta: Annotated[
        Annotated[float, Meta(gt=0, le=1)] | None,
        Meta(description="Replaces the computed β: the support above which a prefix is counted in global rounds."),
    ] = None
    max_results: Annotated[
        int,
        Meta(
            ge=0,
            lt=1 << 53,
            description="Fail early past this many rows, or itemsets behind rules. 0 lifts it.",
        ),
    ] = 100_000_000
    work_dir: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(
            description="Where scratch files go. The default is _work in the output directory, else the user's cache."
        ),
    ] = None

    def __post_init__(self) -> None:
        if sum(getattr(self, kind) is not None for kind in JOB_KINDS) != 1:
            raise InvalidInput(JOB_KIND_ERROR)
        if self.selection.min_distinct and self.input.distinct_column is None:
            raise InvalidInput("`min_distinct` needs `distinct_column`")
        if (column := AGGREGATE_COLUMNS.get(self.selection.sort_by or "")) and getattr(self.input, column) is None:
            raise InvalidInput(f"`sort_by={self.selection.sort_by}` needs `{column}`")
        if self.score and self.score.list_baskets and (self.output.path or "").lower().endswith(".txt"):
            raise InvalidInput("FIMI text has no room for the keys of `list_baskets`; choose another `output`")
        if self.kind in MATCHING_KINDS:
            self._validate_matching_options()
        if (options := self.rules or self.score) and options.window:
            options.window.validate_input(self.input)
        elif self.input.time_column is not None and self.kind in MINING_KINDS:
            raise InvalidInput("`time_column` needs a `rules` job with `within` or `next_baskets`")
        if self.kind in MINING_KINDS:
            self._validate_change_options()
        if self.workers.memory is not None:
            parse_memory(self.workers.memory)
        # Paths appear in messages, logs and the summary. This message must not repeat one.
        if any(_URL_WITH_SECRET.match(path) for path in [*self.input_paths, self.output.path, self.work_dir] if path):
            raise InvalidInput("a URL must not hold credentials or a query; give them as environment variables")

    def _validate_matching_options(self) -> None:
        options = ["min_group_size", "baseline", "value_column"]
        options += ["customer_column", "time_column"] if self.recommend else []
        options += self.input.id_columns.keys() & {"distinct_column"}
        for option in options:
            if getattr(self.input, option) is not None:
                raise InvalidInput(f"{self.kind} counts no itemsets, so it has no use for `{option}`")
        if (self.output.path or "").lower().endswith(".txt"):
            raise InvalidInput(f"FIMI text has no place for the columns of {self.kind}; write a .csv file, or Parquet")

    def _validate_change_options(self) -> None:
        options = self.mining
        if self.input.baseline:
            if not options.has_threshold:
                raise InvalidInput("`baseline` needs a threshold, also with `top_k`: give `min_support` or `min_count`")
        elif options.sort_by in CHANGE_MEASURES:
            raise InvalidInput(f"`sort_by={options.sort_by}` needs `baseline`")
        elif self.itemsets and options.significance:
            raise InvalidInput("`significance` on itemsets tests for a change, and needs `baseline`")

    def get_ranking(self, kind: str) -> str:
        """Return the column that ranks the job's rows, which are of this `kind`."""
        options = self.selection
        return "log_change_p" if self.input.baseline and not options.sort_by else options.get_ranking(kind)

    @property
    def input_paths(self) -> list[str]:
        """Every path that the job reads."""
        return [*self.input.paths, *self.table_paths]

    @property
    def table_paths(self) -> list[str]:
        """The paths that the job reads besides its baskets."""
        join_paths = (clause.path for clause in self.input.joins)
        return [path for path in (self.input.labels, *join_paths, self.input_rows_path) if path]

    @property
    def input_rows_path(self) -> str | None:
        """The path of the job's input rows, unless it mines its rows or Python passes them as an object."""
        return (
            getattr(getattr(self, self.kind), INPUT_ROWS_OPTIONS[self.kind])
            if self.kind in INPUT_ROWS_OPTIONS
            else None
        )

    @property
    def kind(self) -> str:
        """The key of this job in `JOB_KINDS`."""
        return next(kind for kind in JOB_KINDS if getattr(self, kind) is not None)

    @property
    def selection(self) -> SelectionOptions:
        """The options that filter and rank the job's rows. Recommend and evaluate jobs have the defaults."""
        selection: SelectionOptions = SelectionOptions() if self.kind in MATCHING_KINDS else getattr(self, self.kind)
        return selection

    @property
    def has_aggregates(self) -> bool:
        """Whether the rows get a `value` or a `distinct` column."""
        return self.input.value_column is not None or self.input.distinct_column is not None

    @property
    def mining(self) -> Itemsets | Pairs | Rules:
        """The one of `itemsets`, `pairs` and `rules` that is set. Only for a job that mines."""
        mining = self.itemsets or self.pairs or self.rules
        assert mining is not None
        return mining
