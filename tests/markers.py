"""Skip markers for tests that require a platform feature."""

import ctypes
import os
import sys
import tempfile
from contextlib import suppress

import pyarrow as pa
import pytest


def require_unix(feature):
    return pytest.mark.skipif(sys.platform == "win32", reason=f"Windows has no {feature}")


def _can_link():
    # Windows requires a privilege, and Wine reports success without creating the link.
    with tempfile.TemporaryDirectory() as directory, suppress(OSError):
        os.symlink("target", link := os.path.join(directory, "link"))
        return os.path.islink(link)
    return False


def _has_time_zones():
    with suppress(pa.ArrowInvalid):
        return pa.array([0], pa.timestamp("s", "Asia/Tokyo")).cast(pa.string()).null_count == 0
    return False


time_zones = pytest.mark.skipif(not _has_time_zones(), reason="Arrow finds no database of time zones here")
windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows behaves so")
custom_certificate_authorities = pytest.mark.skipif(
    sys.platform == "win32" and hasattr(ctypes.cdll.ntdll, "wine_get_version"),
    reason="under Wine, obstore can neither name an unknown certificate authority nor add one",
)
symlinks = pytest.mark.skipif(not _can_link(), reason="symbolic links cannot be made here")
