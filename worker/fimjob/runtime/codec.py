"""Tasks, outcomes and errors as msgpack. Decoding builds only the declared types, and never runs the sender's code."""

import functools
import hashlib
import importlib
import typing
from typing import Any

import numpy as np
from msgspec import Raw, msgpack

from fimjob.errors import FimjobError
from fimjob.stages.task import Task

_STAGES_PACKAGE = "fimjob.stages."


def _to_builtin(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(f"a task or its outcome cannot hold a {type(value).__name__}")


def encode(value: object) -> bytes:
    """Encode `value` as msgpack. Values built in the same way give the same bytes, which `compute_digest` relies on."""
    return msgpack.encode(value, enc_hook=_to_builtin)


def compute_digest(value: object) -> str:
    """A short hash of the value."""
    return hashlib.sha256(encode(value)).hexdigest()[:32]


def encode_task(task: Task[Any]) -> bytes:
    return encode((type(task).__module__, type(task).__name__, task))


def compute_task_key(task: Task[Any]) -> str:
    """The key of a task in the journal."""
    return compute_digest(Raw(encode_task(task)))


def decode_task(data: bytes) -> Task[Any]:
    """Decode a task. Reject any class that is not a `Task` of this package's stages."""
    module, name, fields = msgpack.decode(data, type=tuple[str, str, Raw])
    task_type = getattr(importlib.import_module(module), name, None) if module.startswith(_STAGES_PACKAGE) else None
    if not (isinstance(task_type, type) and issubclass(task_type, Task)):
        raise ValueError(f"{module}.{name} is not a task")
    return msgpack.decode(fields, type=task_type)


def decode_outcome(task: Task[Any], data: bytes) -> Any:
    return _get_outcome_decoder(type(task).run).decode(data)


@functools.cache
def _get_outcome_decoder(run: object) -> msgpack.Decoder[Any]:
    return msgpack.Decoder(typing.get_type_hints(run)["return"])


def decode_error(class_name: str, message: str) -> Exception:
    """Return the `FimjobError` subclass named `class_name`, or a `RuntimeError` for any other class."""
    error_types = [FimjobError]
    for error_type in error_types:
        if error_type.__name__ == class_name:
            return error_type(message)
        error_types += error_type.__subclasses__()
    return RuntimeError(message)
