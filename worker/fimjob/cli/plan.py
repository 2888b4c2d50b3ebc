"""A forecast as text: how the job would be divided, and what other thresholds would leave."""

import math

from fimjob.io.output.display import format_rows
from fimjob.messages import escape_control_characters
from fimjob.spec.job import Job
from fimjob.stages.job.forecast import Forecast

_THRESHOLD_HEADER = ("", "support", "count", "items", "effective size", "possible pairs")


def format_forecast(job: Job, forecast: Forecast) -> str:
    """The plan, then the table of thresholds."""
    fields = _describe_plan(job, forecast)
    width = max(map(len, fields))
    scope_suffix = "" if forecast.matched_basket_count is None else " beside the included items"
    rows = [
        (
            "this job" if row.min_count == forecast.min_count else "",
            f"{row.support * 100:.3g}%",
            row.min_count,
            row.item_count,
            row.occurrence_count,
            row.possible_pair_count,
        )
        for row in forecast.thresholds
    ]
    return "\n".join(
        [
            *(f"{name:{width}}  {escape_control_characters(value)}" for name, value in fields.items()),
            "",
            f"What a threshold leaves{scope_suffix}. The effective size is the number of times that its items occur.",
            format_rows(_THRESHOLD_HEADER, rows),
        ]
    )


def _describe_plan(job: Job, forecast: Forecast) -> dict[str, str]:
    fields = {"baskets": f"{forecast.basket_count:,}"}
    if sizes := forecast.groups:
        fields = {
            "baskets": f"{sizes.basket_count:,}",
            "groups": f"{sizes.group_count:,}"
            + (f", of which {sizes.skipped_group_count:,} skipped" if sizes.skipped_group_count else ""),
            "baskets in a group": f"{sizes.min_size:,} to {forecast.basket_count:,}, "
            f"with a median of {sizes.median_size:,}",
            "largest group": f"{sizes.largest_name}, which the figures below describe",
        }
    if forecast.matched_basket_count is not None:
        fields["with the included items"] = f"{forecast.matched_basket_count:,}"
    if forecast.min_count is None:
        return fields | {
            "items": f"{forecast.distinct_item_count:,}",
            "minimum count": "not given; choose one for a full plan",
        }
    fields["minimum count"] = f"{forecast.min_count:,}"
    if forecast.mined_min_count < forecast.min_count:
        fields["minimum count"] += f" for the top {job.mining.top_k:,}, found by mining at {forecast.mined_min_count:,}"
    fields["frequent items"] = f"{forecast.frequent_item_count:,} of {forecast.distinct_item_count:,}"
    if job.pairs is None:
        ellipsis = ", …" if forecast.overfrequent_item_count > len(forecast.overfrequent_names) else ""
        name_list = f": {', '.join(forecast.overfrequent_names)}{ellipsis}" if forecast.overfrequent_names else ""
        estimated = "about " if job.beta is None and forecast.beta != 1 else ""
        fields["β"] = "none needed" if forecast.beta is None else f"{estimated}{forecast.beta:.4g}"
        fields["overfrequent items"] = f"{forecast.overfrequent_item_count:,}{name_list}"
        fields["local shards"] = f"about {forecast.local_shard_count or 0:,}"
    fields["row ranges"] = f"{forecast.row_range_count:,}"
    fields["pair increments"] = f"{forecast.pair_increments:,}"
    if job.pairs is not None:
        fields["predicted time"] = f"{_format_duration(forecast.pair_seconds)} to count, apart from reading and writing"
    fields["threads"] = str(forecast.thread_count)
    fields["projected peak memory"] = (
        f"at most {_format_size(forecast.projected_bytes)} of {_format_size(forecast.allowed_bytes)} allowed"
    )
    fields["work folder"] = f"{_format_size(forecast.work_directory_bytes)}, and more if the rows outgrow memory"
    return fields


def _format_duration(seconds: float) -> str:
    if seconds < 0.1:
        return "under 0.1 s"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:,.0f} s"


def _format_size(size: int) -> str:
    return f"{math.ceil(size / (1 << 20)):,}Mi"
