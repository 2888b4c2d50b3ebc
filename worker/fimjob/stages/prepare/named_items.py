"""Finds the ids of the items that options name, and warns of the names that select none."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_texts, take, to_numpy
from fimjob.io.input.values import TEXT
from fimjob.messages import format_count, format_list, format_suggestion
from fimjob.spec.mining import Rules
from fimjob.spec.model import Item
from fimjob.stages.prepare.items import Items, load_item_table
from fimjob.stages.prepare.names import is_wildcard, match_items, resolve_item_names
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import load_batch
from fimjob.stages.read.window_items import is_window_item
from fimjob.stages.task import JobContext


def find_ids(run: JobContext, baskets: Baskets, items: Items, names: Sequence[Item]) -> list[int]:
    """Return the ids of the items that `names` select, with -1 for each name that selects none of `items`."""
    return [item_id for ids in _find_ids_by_name(run, baskets, items, names) for item_id in ids or [-1]]


def find_side_ids(
    run: JobContext, baskets: Baskets, items: Items, options: Rules
) -> tuple[list[int] | None, list[int] | None]:
    """Return the ids that are allowed in an antecedent and in a consequent. None allows all, and -1 is no item."""
    antecedent_ids, consequent_ids = (
        find_ids(run, baskets, items, names) or None for names in (options.antecedent, options.consequent)
    )
    if not baskets.window:
        return antecedent_ids, consequent_ids

    def restrict_ids(ids: list[int] | None, mask: NDArray[np.bool_]) -> list[int]:
        side_ids = np.flatnonzero(mask)
        return (side_ids if ids is None else np.intersect1d(side_ids, ids)).tolist() or [-1]

    is_window = is_window_item(load_item_table(run, items).values)
    return restrict_ids(antecedent_ids, ~is_window), restrict_ids(consequent_ids, is_window)


def find_included_ids(run: JobContext, baskets: Baskets, items: Items) -> list[int]:
    """Validate `include`, and return its distinct ids in ascending order, with -1 if one is not among `items`."""
    for name in run.job.mining.include:
        if is_wildcard(str(name)) or len(codes := baskets.codes.get(str(name), [])) > 1:
            description = "every item of a column" if is_wildcard(str(name)) else f"the items {format_list(codes)}"
            raise InvalidInput(f"`include`: {name!r} stands for {description}, and a row would need them all; name one")
    return sorted(set(find_ids(run, baskets, items, run.job.mining.include)))


def warn_of_missing_items(run: JobContext, baskets: Baskets, items: Items, option: str) -> None:
    """Warn of the names in `option`, if the job has that option, that select none of `items`."""
    names = getattr(run.job.selection, option, ())
    ids_by_name = zip(names, _find_ids_by_name(run, baskets, items, names), strict=True)
    if missing := {str(name): resolve_item_names(baskets, [name]) for name, ids in ids_by_name if not ids}:
        _warn_of_unmatched_names(run, baskets, missing, f"`{option}`")


def _find_ids_by_name(run: JobContext, baskets: Baskets, items: Items, names: Sequence[Item]) -> list[list[int]]:
    if not names:
        return []
    values = load_item_table(run, items).values
    ids = np.flatnonzero(match_items(values, resolve_item_names(baskets, names)))
    matches = take(values, ids).cast(TEXT)
    id_by_text = dict(zip(matches.to_pylist(), ids.tolist(), strict=True))
    return [
        ids[match_items(matches, texts)].tolist()
        if is_wildcard(texts[0])
        else [id_by_text[text] for text in texts if text in id_by_text]
        for texts in (resolve_item_names(baskets, [name]) for name in names)
    ]


def _warn_of_unmatched_names(run: JobContext, baskets: Baskets, missing: dict[str, list[str]], option: str) -> None:
    """Log one warning for the `missing` items that are infrequent, and one for those that are not in the input."""
    query_texts = [text for texts in missing.values() for text in texts]
    count_by_text = dict[str, int]()
    top_items: list[tuple[int, str]] = []
    for batch in baskets.totals:
        values, counts = load_batch(run, batch)
        values = values.cast(TEXT)
        counts = to_numpy(counts)
        rows = np.flatnonzero(match_items(values, query_texts))
        for value, count in zip(take(values, rows).to_pylist(), counts[rows].tolist(), strict=True):
            for text in {value, f"{value.partition('=')[0]}=*"}:
                count_by_text[text] = max(count, count_by_text.get(text, 0))
        rows = np.argsort(-counts)[:20_000]
        top_items = sorted([*top_items, *zip((-counts[rows]).tolist(), take(values, rows).to_pylist(), strict=True)])[
            :20_000
        ]
    count_by_name = {name: max(count_by_text.get(text, 0) for text in texts) for name, texts in missing.items()}
    excluded = resolve_item_names(baskets, getattr(run.job.selection, "exclude", ()))
    infrequent = [
        name
        for name, count in count_by_name.items()
        if count and not match_items(from_texts(missing[name]), excluded).all()
    ]
    if run.job.input.group_by:  # Each group has a separate threshold.
        infrequent = []
    reason = "below the threshold" + "".join(f" or without a value for `{name}`" for name in baskets.classes.rows)
    if len(infrequent) == 1:
        run.log_note(
            f"{option}: {infrequent[0]!r} is in {format_count(count_by_name[infrequent[0]], 'basket')}, which "
            f"is {reason}",
            warning=True,
        )
    elif infrequent:
        run.log_note(f"{option}: {len(infrequent):,} items are {reason}: {format_list(infrequent)}", warning=True)
    if absent := [name for name, count in count_by_name.items() if not count]:
        suggestions = (
            [f"{column}=*" for column in baskets.attributes]
            if is_wildcard(absent[0])
            else [value for _, value in top_items]
        )
        verb = "is" if len(absent) == 1 else "are"
        run.log_note(
            f"{option}: {format_list(absent)} {verb} not in the data{format_suggestion(absent[0], suggestions, repr)}",
            warning=True,
        )
