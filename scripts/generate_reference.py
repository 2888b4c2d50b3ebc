"""Writes the reference pages from the CRD, the commands and the chart. With --check, fails if one is out of date."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import yaml

from fimjob.cli.group import cli
from fimjob.spec.job import JOB_KINDS

ROOT = Path(__file__).parents[1]
CHART = ROOT / "charts/fimjob"
Schema = dict[str, Any]

MANIFEST = """# Manifest reference

The fields of a FIMJob (`apiVersion: fimjob.dev/v1alpha1`). `kubectl apply -f job.yaml` runs it on a cluster, and
`fimjob run job.yaml` on this machine. In Python an option has the same name in snake case: `minSupport` is
`min_support`."""
COMMANDS = """# Command line reference

`fimjob --version` prints the version. A list option is a repeated flag, and is never split on commas.
{epilog}

For completion, put the line for your shell in its start-up file:

| shell | line |
|---|---|
| bash | `eval "$(_FIMJOB_COMPLETE=bash_source fimjob)"` |
| zsh | `eval "$(_FIMJOB_COMPLETE=zsh_source fimjob)"` |
| fish | `_FIMJOB_COMPLETE=fish_source fimjob \\| source` |"""
VALUES = """# Chart reference

The values of `charts/fimjob`. Helm refuses any other."""


def render_manifest_page() -> Iterator[str]:
    [version] = yaml.safe_load((CHART / "files/crd.yaml").read_text(encoding="utf-8"))["spec"]["versions"]
    root = version["schema"]["openAPIV3Schema"]["properties"]
    yield MANIFEST
    for section in ("spec", "status"):
        properties = root[section]["properties"]
        groups = {name: schema for name, schema in properties.items() if "properties" in schema}
        yield f"## {section}"
        yield format_fields_table(
            {**root[section], "properties": {k: v for k, v in properties.items() if k not in groups}}
        )
        for name, schema in groups.items():
            yield f"### {section}.{name}"
            yield schema.get("description", "")
            yield format_fields_table(schema)


def render_chart_page() -> Iterator[str]:
    schema = json.loads((CHART / "values.schema.json").read_text(encoding="utf-8"))
    yield VALUES
    yield format_fields_table(schema, yaml.safe_load((CHART / "values.yaml").read_text(encoding="utf-8")))


def render_commands_page() -> Iterator[str]:
    flags = {name: list(iter_flag_rows(command)) for name, command in cli.commands.items()}
    shared = [row for row in flags["itemsets"] if all(row in flags[kind] for kind in JOB_KINDS)]
    yield COMMANDS.format(epilog=cli.epilog)
    yield "## Options of every job"
    yield format_table(["option", "meaning"], shared)
    for name, command in cli.commands.items():
        yield f"## fimjob {name}"
        yield f"`fimjob {name} {' '.join(command.collect_usage_pieces(click.Context(command)))}`"
        yield re.sub(r"\n +", "\n", command.help or "").strip()
        yield format_table(
            ["option", "meaning"], (row for row in flags[name] if name not in JOB_KINDS or row not in shared)
        )


def iter_flag_rows(command: click.Command) -> Iterator[list[str]]:
    for param in command.get_params(click.Context(command, help_option_names=[])):
        if isinstance(param, click.Option) and (record := param.get_help_record(click.Context(command))):
            yield [f"`{record[0]}`", record[1]]


def format_fields_table(schema: Schema, defaults: Schema | None = None) -> str:
    return format_table(["field", "type", "default", "meaning"], iter_field_rows(schema, defaults or {}, ""))


def iter_field_rows(schema: Schema, defaults: Schema, prefix: str) -> Iterator[list[str]]:
    """A row for each field, followed by those of the fields inside it."""
    for name, field in schema.get("properties", {}).items():
        default = defaults.get(name, field.get("default"))
        default_text = "" if default is None or "properties" in field else f"`{json.dumps(default)}`"
        required = "required" if name in schema.get("required", ()) else ""
        yield [f"`{prefix}{name}`", format_type(field), default_text or required, field.get("description", "")]
        yield from iter_field_rows(field, default if isinstance(default, dict) else {}, f"{prefix}{name}.")
        yield from iter_field_rows(field.get("items", {}), {}, f"{prefix}{name}[].")


def format_type(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if field.get("x-kubernetes-int-or-string"):
        return "integer or string"
    schema_type = field.get("type", "")
    if schema_type == "array":
        return f"list of {format_type(field['items'])}" if "items" in field else "list"
    return schema_type if isinstance(schema_type, str) else " or ".join(schema_type)


def format_table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def main() -> None:
    for name, page in (("manifest", render_manifest_page), ("cli", render_commands_page), ("chart", render_chart_page)):
        path = ROOT / f"docs/reference/{name}.md"
        text = "\n\n".join(["<!-- Written by scripts/generate_reference.py. -->", *filter(None, page())]) + "\n"
        if sys.argv[1:] != ["--check"]:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path.relative_to(ROOT)} is out of date: run make generate")


if __name__ == "__main__":
    main()
