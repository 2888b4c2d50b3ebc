"""The labels and classes of a group batch's items, looked up once so that no group scans the whole item table."""

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.io.arrow import compact_dictionary, from_numpy, take, to_numpy
from fimjob.io.input.values import EncodedItems
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import SpilledBatch, store_batch
from fimjob.stages.read.labels.lookup import resolve_labels
from fimjob.stages.task import TaskContext


class ItemProperties:
    """The label and the classes of each code in `items`. Raises `NotEnoughMemory` if they exceed the task's budget."""

    def __init__(self, context: TaskContext, template: Baskets, items: EncodedItems) -> None:
        self.template = template
        self._codes = np.unique(items.codes if template.labels or template.classes.rows else items.codes[:0])
        values = items.take_values(self._codes).cast(template.item_type)
        self._labels = resolve_labels(context, values, template.labels) if template.labels else None
        self._classes = {
            option: resolve_labels(context, values, rows) for option, rows in template.classes.rows.items()
        }

    def attach(self, context: TaskContext, baskets: Baskets, items: pa.Array, codes: NDArray[np.integer]) -> Baskets:
        """Return `baskets` with labels and classes only for `items`: for each, those of its entry in `codes`."""

        def store_column(column: pa.Array) -> list[SpilledBatch]:
            selected = take(column, self._codes.searchsorted(codes))
            is_valid = to_numpy(selected.is_valid())
            counts = from_numpy(np.ones(np.count_nonzero(is_valid), np.int64))
            return [store_batch(context, take(items, is_valid), compact_dictionary(take(selected, is_valid)), counts)]

        classes = {option: store_column(column) for option, column in self._classes.items()}
        labels = baskets.labels if self._labels is None else store_column(self._labels)
        return replace(baskets, labels=labels, classes=baskets.classes._replace(rows=classes))
