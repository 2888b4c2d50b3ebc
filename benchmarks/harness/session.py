"""The options that all benchmarks share, and the log that they write to."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from benchmarks.data import datasets
from benchmarks.harness.records import Record
from benchmarks.harness.workloads import Workload

# A low support in a small set would make everything frequent.
MIN_COUNT = 10


class Session(Struct, frozen=True):
    """`only` and `skip` are patterns of case names. `scale` multiplies the size of generated data."""

    log: Path
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    repeats: int = 5
    cap: float = 150.0
    scale: float = 1.0

    def is_selected(self, case: str) -> bool:
        is_included = not self.only or any(re.search(pattern, case) for pattern in self.only)
        return is_included and not any(re.search(pattern, case) for pattern in self.skip)

    def select_workloads(self, workloads: Iterable[Workload]) -> list[Workload]:
        """Return the selected workloads whose data is available, scaled by `scale`."""
        scaled = map(self._scale_workload, workloads)
        return [
            workload for workload in scaled if self.is_selected(workload.name) and datasets.is_available(workload.data)
        ]

    def _scale_workload(self, workload: Workload) -> Workload:
        data = datasets.scale_name(workload.data, self.scale)
        options = dict(workload.options)
        if (size := datasets.parse_size(data)) and "min_support" in options:
            options["min_support"] = max(options["min_support"], MIN_COUNT / size)
        return msgspec.structs.replace(workload, data=data, options=options)

    def add(self, suite: str, case: str, variant: str, record: Record) -> Record:
        record = msgspec.structs.replace(record, suite=suite, case=case, variant=variant)
        with self.log.open("ab") as file:
            file.write(msgspec.json.encode(record) + b"\n")
        print(f"{suite}: {case}: {variant}: {record.time}", file=sys.stderr)
        return record
