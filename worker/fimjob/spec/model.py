"""The base of every part of the job description."""

import msgspec

Item = int | str


class Model(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """Fields are snake_case in Python and camelCase in a manifest."""
