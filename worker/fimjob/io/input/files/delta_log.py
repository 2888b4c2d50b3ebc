"""A script that prints the current snapshot of a Delta table as JSON Lines: the table, then each of its files.

It runs as a subprocess and does not import fimjob, because `deltalake` retains 40 MiB until the process exits.
"""

import json
import re
import sys
from typing import Any

lazy from deltalake import DeltaTable


def main(url: str) -> None:
    # Only an endpoint that the user names can be plain HTTP.
    table = DeltaTable(url, storage_options={"allow_http": "true"} if "://" in url else None)
    metadata = table.metadata()
    protocol = table.protocol()
    types = {field["name"]: field["type"] for field in json.loads(table.schema().to_json())["fields"]}
    features = set(protocol.reader_features or ()) - {"columnMapping", "deletionVectors"}
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    actions = table.get_add_actions(flatten=False)
    # A table may enable deletion vectors without having any. Only existing ones change its rows.
    if "deletion_vector" in actions.column_names and actions["deletion_vector"].null_count < actions.num_rows:
        features.add("deletionVectors")
    columns = [(name, _format_type(delta_type)) for name, delta_type in types.items()]
    print(json.dumps({"version": f"{metadata.id}@{table.version()}", "columns": columns, "features": sorted(features)}))
    for batch in actions.to_batches():
        paths = batch["path"].to_pylist()
        sizes = batch["size_bytes"].to_pylist()
        partitions: Any = batch["partition"].to_pylist() if metadata.partition_columns else [{}] * len(paths)
        for path, size, partition in zip(paths, sizes, partitions, strict=True):
            print(json.dumps([path, size, [(key, _format_partition_value(value)) for key, value in partition.items()]]))


def _format_type(delta_type: Any) -> str:
    if isinstance(delta_type, str):
        return delta_type
    return f"array<{_format_type(delta_type['elementType'])}>" if "elementType" in delta_type else delta_type["type"]


def _format_partition_value(value: object) -> str:
    """Format a partition value. Binary values are hexadecimal."""
    if isinstance(value, bytes):
        # Spark logs the bytes themselves, and delta-rs a literal escape such as \u00FF for each.
        return value.replace(b"\\u00", b"").decode() if re.fullmatch(rb"(\\u00[0-9A-Fa-f]{2})+", value) else value.hex()
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Exception as error:
        sys.exit(str(error))
