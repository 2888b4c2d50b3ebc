"""Reads a FIMJob manifest."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

lazy import yaml

from fimjob.errors import InvalidInput
from fimjob.messages import format_choices
from fimjob.spec.job import Job
from fimjob.spec.loading.changes import with_changes
from fimjob.spec.loading.validate import validate_spec
from fimjob.spec.option_names import format_errors_for
from fimjob.spec.recommend import MATCHING_KINDS, N_FROM_KUBECTL

API_VERSION = "fimjob.dev/v1alpha1"
KIND = "FIMJob"

_KEYS = ["apiVersion", "kind", "metadata", "spec", "status"]


def from_spec(spec: Any, *, to_plan: bool = False) -> Job:
    """The job in a FIMJob's `spec`."""
    for kind in MATCHING_KINDS:
        options = spec.get(kind) if isinstance(spec, dict) else None
        if isinstance(options, dict) and "n" not in options:
            spec = spec | {kind: {"n" if key == N_FROM_KUBECTL else key: value for key, value in options.items()}}
    with format_errors_for("manifest"):
        return validate_spec(spec, lambda keys: ".".join(("spec", *keys)), to_plan=to_plan)


def load_job(path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None, *, to_plan: bool = False) -> Job:
    """The job in a manifest's file, with some fields changed."""
    return from_spec(with_changes(read_manifest(path), changes or {}).get("spec"), to_plan=to_plan)


def read_manifest(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The one FIMJob in a YAML file, which may also hold other objects, such as its claim."""
    jobs = [
        document for document in _load_documents(path) if isinstance(document, dict) and document.get("kind") == KIND
    ]
    if len(jobs) != 1:
        raise InvalidInput(f"{path} must hold one object of kind {KIND}, but holds {len(jobs)}")
    [manifest] = jobs
    if manifest.get("apiVersion") != API_VERSION:
        raise InvalidInput(f"apiVersion must be {API_VERSION}, not {manifest.get('apiVersion')!r}")
    for key in manifest:
        if key not in _KEYS:
            raise InvalidInput(f"a {KIND} has no field {key!r}{format_choices(str(key), _KEYS)}")
    return manifest


def _load_documents(path: str | os.PathLike[str]) -> list[Any]:
    class Loader(yaml.SafeLoader):
        """Rejects duplicate keys, of which PyYAML would keep the last."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            for key, count in Counter(str(key.value) for key, _ in node.value).items():
                if count > 1:
                    raise yaml.MarkedYAMLError(problem=f"{key} is given {count} times", problem_mark=node.start_mark)
            return super().construct_mapping(node, deep)

    try:
        with open(path, "rb") as file:
            return list(yaml.load_all(file, Loader))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise InvalidInput(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
