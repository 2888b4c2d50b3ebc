"""What is mined: a job's options, in the forms that the command line, Python and a manifest take."""

import csv
import os
import sys
from pathlib import Path
from typing import Any

from msgspec import Struct

lazy from fimjob.spec.job import Job
lazy from fimjob.spec.loading.options import build_job, get_all_options


class Workload(Struct, frozen=True):
    """A data set by name, a kind of job, and the options by their Python names."""

    data: str
    command: str
    options: dict[str, Any]
    rows: int | None = None  # where an independent source has counted them
    label: str = ""
    input_rows: str | None = None  # the path of the rows to score, or of the rules to recommend by

    @property
    def kind(self) -> str:
        return str(self.options.get("kind", "frequent")) if self.command == "itemsets" else self.command

    @property
    def name(self) -> str:
        return f"{Path(self.data).name.split('.')[0]} {self.label or self.kind}"

    def build_command(self, file: object, output: object = None, **overrides: Any) -> list[object]:
        """Return the command line that mines `file`, with `overrides` added to the options."""
        arguments: list[object] = [
            Path(sys.executable).with_name("fimjob"),
            self.command,
            *filter(None, [self.input_rows]),
            file,
        ]
        for name, value in (self.options | overrides | ({"output": output} if output else {})).items():
            flag = get_all_options()[name].flag
            values = (value or ["none"]) if isinstance(value, list) else [value]
            arguments += [flag] if value is True else [f"{flag}={element}" for element in values]
        return arguments

    def build_job(self, file: object, output: object = None, **overrides: Any) -> Job:
        """Return the job that mines `file`, with `overrides` added to the options."""
        options = self.options | overrides | {"output": str(output) if output else None}
        return build_job(self.command, str(file), options, input_rows_path=self.input_rows)


def make_workload(data: str, kind: str, min_count: int, confidence: float = 0, rows: int | None = None) -> Workload:
    """Return a workload that the peers can run too: pairs have counts only, and rules one consequent."""
    if kind == "pairs":
        return Workload(data, kind, {"min_count": min_count, "measures": []}, rows)
    if kind == "rules":
        return Workload(data, kind, {"min_count": min_count, "min_confidence": confidence}, rows)
    return Workload(data, "itemsets", {"min_count": min_count, "kind": kind}, rows)


# Whole public sets with many baskets, at thresholds where the faster native miner needs about 3 s or more.
CLASSIC_WORKLOADS = [
    make_workload("accidents.dat.zst", "frequent", 51000, rows=2_681_742),
    make_workload("accidents.dat.zst", "closed", 68000, rows=889_289),
    make_workload("accidents.dat.zst", "maximal", 51000, rows=30_251),
    make_workload("accidents.dat.zst", "rules", 68000, 0.9),
    make_workload("kosarak.dat.zst", "frequent", 900, rows=1_598_294),
    make_workload("kosarak.dat.zst", "closed", 1000),
    make_workload("kosarak.dat.zst", "maximal", 900),
    make_workload("kosarak.dat.zst", "rules", 1000, 0.9),
]


def list_public_workloads() -> list[Workload]:
    """The lowest threshold of each file and job in the public data's counts.csv, and two large sets of rules."""
    if "FIMJOB_DATA" not in os.environ:
        return []
    lowest: dict[str, Workload] = {}
    with Path(os.environ["FIMJOB_DATA"], "counts.csv").open() as file:
        for row in sorted(csv.DictReader(file), key=lambda row: -int(row["min_count"])):
            confidence = float(row["min_confidence"] or 0)
            workload = make_workload(row["file"], row["job"], int(row["min_count"]), confidence, int(row["rows"]))
            lowest[workload.name] = workload
    return [
        *lowest.values(),
        make_workload("chess.dat", "rules", 1918, 0.9),
        make_workload("retail.dat", "rules", 9, 0.5),
    ]
