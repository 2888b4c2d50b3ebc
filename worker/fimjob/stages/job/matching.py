"""The stages that recommend and evaluate jobs share: validate the rules, index them, and partition the baskets."""

from collections.abc import Sequence

from fimjob.errors import InvalidInput
from fimjob.io.input.table import normalize_column_name
from fimjob.io.output.stored.result_data import ResultData
from fimjob.messages import format_list
from fimjob.offsets import split_by_weight
from fimjob.spec.recommend import Recommend
from fimjob.stages.read import Baskets
from fimjob.stages.read.attributes.bins import FindBinRanges
from fimjob.stages.read.outcome import Block
from fimjob.stages.recommend.input_rules import FindRuleBinRanges, open_input_rules
from fimjob.stages.recommend.matcher import Matcher
from fimjob.stages.recommend.popular import MAX_POPULAR_ITEMS, get_popular_warning, require_popular_items
from fimjob.stages.recommend.ranking import get_ranking_warning, resolve_allow_repeats, resolve_ranking
from fimjob.stages.recommend.shards import IndexRules, get_indexing_capacity
from fimjob.stages.score.mined_options import warn_of_omitted_options
from fimjob.stages.task import JobContext


def open_valid_rules(run: JobContext, options: Recommend) -> ResultData:
    """Open the job's rules, and validate `options` and `group_by` against them. This reads no basket."""
    rules = open_input_rules(run)
    resolve_ranking(rules, options.by)
    if options.fill_popular:
        require_popular_items(rules)
    if warning := get_ranking_warning(rules, options.by):
        run.log_note(warning, warning=True)
    if not run.job.input.group_by:
        find_group_indices(rules, [])
    warn_of_omitted_options(run, ["level"])
    return rules


def create_bin_range_finder(run: JobContext) -> FindBinRanges:
    """Return the function that gives the reader the bins of the rules."""
    return lambda names: run.map("index", [FindRuleBinRanges(names)])[0]


def create_matcher(
    run: JobContext, rules: ResultData, baskets: Baskets, options: Recommend, *, builds_popular_index: bool = False
) -> Matcher:
    """Index the `rules` that may apply to `baskets`."""
    if (options.fill_popular or builds_popular_index) and (warning := get_popular_warning(rules, options.n)):
        run.log_note(warning, warning=True)
    [index] = run.map("index", [IndexRules(baskets.totals, options.by, options.fill_popular, builds_popular_index)])
    n = max(1, min(options.n, max(index.consequent_count, MAX_POPULAR_ITEMS if builds_popular_index else 0)))
    if len(index.shards) > 1 and 2 * n * index.bytes_per_rule > max(1 << 20, get_indexing_capacity(run.budget)):
        run.budget.require(
            3 * n * index.bytes_per_rule, f"{n:,} recommendations for one basket (a lower `n` needs less)"
        )
    return Matcher(index, n, resolve_allow_repeats(rules, options.allow_repeats))


def partition_blocks(run: JobContext, blocks: list[Block]) -> list[list[Block]]:
    """Return the blocks of each task."""
    task_size = min(run.budget.segment_size, sum(block.occurrence_count for block in blocks) // (2 * run.slots))
    return list(split_by_weight(blocks, task_size, lambda block: block.occurrence_count))


def find_group_indices(rules: ResultData, input_groups: Sequence[str]) -> list[int]:
    """Return the index in `input_groups` of each group column of `rules`."""
    rule_groups = rules.columns.group_columns
    normalized_names = list(map(normalize_column_name, input_groups))
    if missing_names := [name for name in rule_groups if normalize_column_name(name) not in normalized_names]:
        hint = " ".join(f"`group_by={name}`" for name in rule_groups)
        raise InvalidInput(
            f"these rules were mined for each {format_list(missing_names)}, so each basket needs its group: {hint}"
        )
    return [normalized_names.index(normalize_column_name(name)) for name in rule_groups]
