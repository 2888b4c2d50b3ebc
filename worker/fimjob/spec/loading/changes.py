"""Changes single fields of a manifest, as `--set output.path=/data/today` does."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import inspect
lazy import yaml

from fimjob.errors import InvalidInput
from fimjob.messages import format_choices
from fimjob.spec.job import Job
from fimjob.spec.loading.validate import list_member_types

_METADATA = {
    "name": str,
    "generateName": str,
    "namespace": str,
    "labels": dict[str, str],
    "annotations": dict[str, str],
}


def parse_changes(settings: Iterable[str]) -> dict[str, Any]:
    """The changes in texts of the form FIELD=VALUE. No value removes the field."""
    changes = {}
    for setting in settings:
        field, equals, text = setting.partition("=")
        if not equals:
            raise InvalidInput(f"--set takes FIELD=VALUE, such as output.path=/data/today, not {setting!r}")
        changes[field] = _parse_value(field, text) if text else None
    return changes


def with_changes(manifest: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the manifest with these values, by field. None removes a field."""
    changed = copy.deepcopy(dict(manifest))
    for field, value in changes.items():
        *parents, last = _resolve_field(field)[0]
        container: Any = changed
        try:
            for key in parents:
                if isinstance(key, str) and container.get(key) is None:
                    container[key] = {}
                container = container[key]
            if isinstance(last, int) != isinstance(container, list):
                raise TypeError
            container[last] = value
            if value is None:
                del container[last]
        except AttributeError, LookupError, TypeError:
            raise InvalidInput(f"cannot set {field}: the manifest has no such list entry or mapping") from None
    return changed


def _parse_value(field: str, text: str) -> Any:
    """Parse `text` as YAML, unless the field takes only text, so that a directory named 2024 needs no quotes."""
    types = _resolve_field(field)[1]
    takes_text = any(isinstance(field_type, inspect.StrType | inspect.LiteralType) for field_type in types)
    takes_number = any(isinstance(field_type, inspect.IntType | inspect.FloatType) for field_type in types)
    is_list = text.startswith("[") and any(isinstance(field_type, inspect.CollectionType) for field_type in types)
    if takes_text and not takes_number and not is_list:
        return text
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InvalidInput(f"the value of {field} is not valid YAML: {' '.join(str(error).split())}") from None


def _resolve_field(field: str) -> tuple[list[str | int], list[inspect.Type]]:
    """The keys that lead to a field from the top of a manifest, and the types that the field takes."""
    root = "metadata" if field.startswith("metadata.") else "spec"
    keys: list[str | int] = [root]
    names = field.removeprefix(f"{root}.").split(".")
    known = (
        {name: inspect.type_info(field_type) for name, field_type in _METADATA.items()} if root == "metadata" else None
    )
    types = [inspect.type_info(Job)]
    while names:
        name = names.pop(0)
        match next((field_type for field_type in types if not isinstance(field_type, inspect.StrType)), None):
            case inspect.StructType(fields=fields):
                choices = known or {struct_field.encode_name: struct_field.type for struct_field in fields}
                known = None
                if name not in choices:
                    raise InvalidInput(
                        f"{'.'.join(map(str, keys))} has no field {name!r}{format_choices(name, choices)}"
                    )
                keys = [*keys, name]
                types = list_member_types(choices[name])
            case inspect.CollectionType(item_type=item) if name.isdecimal():
                keys = [*keys, int(name)]
                types = list_member_types(item)
            case inspect.DictType(value_type=inspect.StrType() as text):
                # The key of a label may hold dots.
                return [*keys, ".".join([name, *names])], [text]
            case inspect.DictType() | inspect.AnyType():
                keys = [*keys, name]
                types = [inspect.AnyType()]
            case _:
                raise InvalidInput(f"{'.'.join(map(str, keys))} has no field {name!r}")
    return keys, types
