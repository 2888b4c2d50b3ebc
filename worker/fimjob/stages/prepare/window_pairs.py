"""Restricts the search of a job with a window to the pairs of items that its rules can contain."""

import numpy as np
import pyarrow as pa

from fimjob.io.arrow import from_numpy, to_numpy
from fimjob.io.input.values import enumerate_values
from fimjob.plan.costs import Shape
from fimjob.plan.pair_time import estimate_counting_cost
from fimjob.plan.strategies import Strategy
from fimjob.stages.read.window_items import is_window_item, to_input_items
from fimjob.stages.task import TaskContext
from fimjob.system.cpu import get_host_level


def add_window_classes(context: TaskContext, columns: list[pa.Array]) -> list[pa.Array]:
    """Return the `columns` of an item table, with classes that keep a second window item out of each itemset.

    In a bipartite job they keep out a second basket item too, and with `repeats=only` any other item's window item.
    """
    is_bipartite = context.execution_plan.is_bipartite
    is_window = is_window_item(columns[0])
    classes = {"different": from_numpy(is_window.astype(np.int32), is_window | is_bipartite)}
    if pa.types.is_struct(columns[-1].type):
        classes["same"] = columns[-1].field("same")
        columns = columns[:-1]
    if is_bipartite and context.job.rules and context.job.rules.repeats == "only":
        # An item and its window item agree in any column of `same`, so these classes are the stricter ones.
        classes["same"] = from_numpy(enumerate_values(to_input_items(columns[0]))[0])
    return [*columns, pa.StructArray.from_arrays([*classes.values()], [*classes])]


def choose_split_fid(context: TaskContext, values: pa.Array, counts: pa.Array, basket_count: int) -> int | None:
    """Return the number of window items among `values`, if their rectangle with the other items is cheaper to count.

    It has fewer increments than the triangle, but the row of a frequent item has even the rarest window items.
    """
    is_window = is_window_item(values)
    if not 0 < (split_fid := int(is_window.sum())) < len(values):
        return None
    sides = [np.sort(to_numpy(counts)[mask])[::-1] for mask in (is_window, ~is_window)]
    has_vector_popcount = get_host_level().has_vector_popcount
    shape = Shape(basket_count, int(to_numpy(counts).sum()), 1, True, has_vector_popcount=has_vector_popcount)
    triangle_cost = estimate_counting_cost(np.sort(to_numpy(counts))[::-1], shape)
    rectangle_cost = estimate_counting_cost(np.concatenate(sides), shape._replace(split_fid=split_fid))
    return context.strategies.run_cheapest(
        Strategy[int | None]("pair_triangle", lambda: triangle_cost, lambda: None),
        Strategy[int | None]("pair_rectangle", lambda: rectangle_cost, lambda: split_fid),
    )
