"""Writes the chart's CustomResourceDefinition from the job model and the operator's status model."""

import json
from pathlib import Path
from typing import Any

import msgspec
import yaml

from fimjob.spec.cluster import POD_MEMORY
from fimjob.spec.job import INPUT_ROWS_OPTIONS, JOB_KIND_ERROR, JOB_KINDS, MINING_KINDS, Job
from fimjob.spec.loading.manifest import API_VERSION, KIND
from fimjob.spec.option_names import format_option_names
from fimjob.spec.recommend import MATCHING_KINDS, N_FROM_KUBECTL
from fimjob_operator.status import Status

Schema = dict[str, Any]

TARGET = Path(__file__).parents[1] / "charts/fimjob/files/crd.yaml"
MUTABLE = ("suspend", "backoffLimit", "activeDeadlineSeconds", "startupDeadlineSeconds", "ttlSecondsAfterFinished")
VOLUME_SOURCES = ("claimName", "configMapName", "secretName", "emptyDir", "ephemeral")
SELECTABLE = (".status.phase", ".status.reason")
# A host name holds 63 characters, and pod 999's is <name>-<5 of the uid>-999.
MAX_NAME_LENGTH = 53
# The API server takes a rule on a list only if it can bound the rule's cost.
MAX_VOLUMES = 64
COLUMNS = [
    ("Phase", "string", ".status.phase", 0),
    ("Stage", "string", ".status.progress.stage", 0),
    ("Progress", "integer", ".status.progress.percent", 0),
    ("Rows", "integer", ".status.result.rows", 0),
    ("Reason", "string", ".status.reason", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Beta", "number", ".status.plan.beta", 1),
    ("Workers", "integer", ".spec.workers.count", 1),
    ("Message", "string", ".status.message", 1),
]


def to_structural_schema(schema: Schema, definitions: Schema) -> Schema:
    """Convert JSON Schema to a Kubernetes structural schema: no references, no unions and one type per field."""
    schema = dict(schema)
    if "$ref" in schema:
        return to_structural_schema(definitions[schema.pop("$ref").rpartition("/")[2]] | schema, definitions)
    if "anyOf" in schema:
        choices = [
            to_structural_schema(choice, definitions) for choice in schema.pop("anyOf") if choice.get("type") != "null"
        ]
        return _merge_union(choices) | to_structural_schema(schema, definitions)

    default = schema.pop("default", None)
    # The model fills in defaults. One stored by the API server would outlive the release that chose it.
    if default and not isinstance(default, dict) and "description" in schema:
        schema["description"] += f" The default is {json.dumps(default)}."
    if "description" in schema:
        schema["description"] = format_option_names(schema["description"], "manifest")
    for bound, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if bound in schema:
            schema[inclusive] = schema[bound]
            schema[bound] = True
    if "enum" in schema:
        schema["type"] = "string"
    if "items" in schema:
        schema["items"] = to_structural_schema(schema["items"], definitions)
    if "properties" in schema:
        schema["properties"] = {
            name: to_structural_schema(field, definitions) for name, field in schema["properties"].items()
        }
    elif schema.get("type") == "object" and "additionalProperties" not in schema:
        schema["x-kubernetes-preserve-unknown-fields"] = True
    return {key: value for key, value in schema.items() if key != "title" and value != [] and value is not False}


def _merge_union(choices: list[Schema]) -> Schema:
    if len(choices) == 1:
        return choices[0]
    types = {choice["type"] for choice in choices}
    bounds = {key: value for choice in choices for key, value in choice.items() if key not in ("type", "items")}
    marker = "x-kubernetes-int-or-string" if types == {"integer", "string"} else "x-kubernetes-preserve-unknown-fields"
    return bounds | {marker: True}


def _build_schema(model: type) -> Schema:
    (root,), definitions = msgspec.json.schema_components([model])
    return to_structural_schema(root, definitions)


def _add_rule(schema: Schema, rule: str, message: str) -> None:
    schema.setdefault("x-kubernetes-validations", []).append({"rule": rule, "message": message})


def _count_true(*conditions: str) -> str:
    return f"[{', '.join(conditions)}].filter(x, x).size()"


def _add_volume_rules(volume: Schema) -> None:
    def is_set(name: str) -> str:
        return f"has(self.{name})" + (f" && self.{name}" if volume["properties"][name]["type"] == "boolean" else "")

    *others, last = VOLUME_SOURCES
    _add_rule(
        volume,
        f"{_count_true(*map(is_set, VOLUME_SOURCES))} == 1",
        f"give exactly one of {', '.join(others)} and {last}",
    )
    ephemeral = is_set("ephemeral")
    empty_dir = is_set("emptyDir")
    _add_rule(volume, f"!({ephemeral}) || has(self.size)", "an ephemeral volume needs a size")
    _add_rule(
        volume, f"!has(self.size) || {ephemeral} || {empty_dir}", "only an emptyDir or ephemeral volume has a size"
    )
    _add_rule(volume, f"!has(self.storageClassName) || {ephemeral}", "only an ephemeral volume has a storageClassName")


def _add_worker_rules(spec: Schema) -> None:
    """Compare quantities by value, so that a tool may rewrite 1024Mi as 1Gi.

    CEL cannot read `cpu`, which may be a number or a string. So it is mutable, and the operator reports when a change
    applies.
    """

    def is_quantity(value: str) -> str:
        return f"(type({value}) == int || isQuantity({value}))"

    def to_quantity(value: str) -> str:
        return f"(type({value}) == int ? quantity('0').add(int({value})) : quantity({value}))"

    _add_rule(
        spec["properties"]["workers"]["properties"]["memory"],
        f"!{is_quantity('self')} || !{to_quantity('self')}.isLessThan(quantity('1M'))",
        "memory needs a unit, as in 512Mi or 4Gi: a plain number is bytes, and m is a thousandth of a byte",
    )
    for name, default in (("memory", POD_MEMORY), ("ephemeralStorage", "0")):
        new, old = (
            f"dyn(has({side}.workers) && has({side}.workers.{name}) ? {side}.workers.{name} : '{default}')"
            for side in ("self", "oldSelf")
        )
        by_value = f"{is_quantity('a')} && {is_quantity('b')} && {to_quantity('a')}.compareTo({to_quantity('b')}) == 0"
        same = f"[{new}].all(a, [{old}].all(b, a == b || {by_value}))"
        _add_rule(spec, same, f"spec.workers.{name} is immutable: create a new FIMJob")


def _build_spec_schema() -> Schema:
    spec = _build_schema(Job)
    fields = spec["properties"]
    spec["required"] = ["input", "output"]
    fields["input"]["required"] = fields["output"]["required"] = ["path"]

    kinds = _count_true(*(f"has(self.{kind})" for kind in JOB_KINDS))
    _add_rule(spec, f"{kinds} == 1", JOB_KIND_ERROR)
    for kind, option in INPUT_ROWS_OPTIONS.items():
        fields[kind]["required"] = [option]
    for kind in MATCHING_KINDS:
        options = fields[kind]["properties"]
        options[N_FROM_KUBECTL] = options["n"] | {"description": "The same as n, which kubectl sends by this name."}
    # CEL sees a field that has several types only through dyn().
    support = "has(dyn(self).minSupport)"
    count = "has(self.minCount)"
    for kind in MINING_KINDS:
        missing = "a threshold is missing: give minSupport or minCount, or ask for the best rows of all with topK"
        expected = " || has(self.minExpected)" if kind == "pairs" else ""
        _add_rule(fields[kind], f"{support} || {count} || has(self.topK){expected}", missing)
    confident = f"has(self.minConfidence) || !({support} || {count})"
    _add_rule(fields["rules"], confident, "minConfidence is required for rules with a threshold")

    fields["volumes"]["maxItems"] = MAX_VOLUMES
    _add_volume_rules(fields["volumes"]["items"])
    _add_worker_rules(spec)

    for name in (name for name in fields if name not in (*MUTABLE, "workers")):
        same = f"has(self.{name}) ? has(oldSelf.{name}) && self.{name} == oldSelf.{name} : !has(oldSelf.{name})"
        _add_rule(spec, same, f"spec.{name} is immutable: create a new FIMJob")
    return spec


def build_crd() -> Schema:
    group, version = API_VERSION.split("/")
    root: Schema = {
        "description": "Mines frequent itemsets, pairs or association rules, once, inside a memory limit.",
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": _build_spec_schema(),
            "status": _build_schema(Status),
        },
    }
    _add_rule(
        root,
        f"size(self.metadata.name) <= {MAX_NAME_LENGTH} && self.metadata.name.matches('^[a-z][-a-z0-9]*$')",
        f"the name must start with a letter and have at most {MAX_NAME_LENGTH} lowercase letters, digits and dashes",
    )
    columns = [dict(zip(("name", "type", "jsonPath", "priority"), column, strict=True)) for column in COLUMNS]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"fimjobs.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": KIND, "plural": "fimjobs", "singular": "fimjob", "shortNames": ["fim"]},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "selectableFields": [{"jsonPath": path} for path in SELECTABLE],
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": root},
                }
            ],
        },
    }


if __name__ == "__main__":
    # Through JSON, so that YAML gets plain lists and no anchors.
    text = yaml.safe_dump(json.loads(json.dumps(build_crd())), sort_keys=False, allow_unicode=True, width=120)
    text = text.replace(" n:\n", " 'n':\n")  # Kubernetes would read the bare key as a boolean.
    TARGET.write_text(f"# Generated by scripts/generate_crd.py. Do not edit.\n{text}", encoding="utf-8")
