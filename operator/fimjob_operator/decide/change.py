"""One write to the cluster."""

from typing import Literal, NamedTuple

from fimjob_operator.snapshot import Object


class Change(NamedTuple):
    """`resource` is the object to create, or the observed object. `fields` is its patch, or its new status."""

    verb: Literal["create", "patch", "status", "delete"]
    kind: str
    resource: Object
    fields: Object = {}  # noqa: RUF012
