"""The settings for S3: the `AWS_…` variables, and what an AWS profile adds to them."""

import importlib.util
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
lazy from obstore.store import S3Credential

from fimjob.errors import StorageError
from fimjob.extras import require_extra

NO_CREDENTIALS = (
    "no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
    "or for a public bucket AWS_SKIP_SIGNATURE=true"
)
# As with Amazon's own tools, either of these overrides a profile's credentials, but not its other settings.
_BEFORE_PROFILE = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE")
_CONTAINER_ROLE = ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI")
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT")
# obstore asks for new keys five minutes before the old ones expire.
_RENEWAL = timedelta(minutes=6)
_PROFILE_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


class Profile(msgspec.Struct):
    """A profile's settings as variables, and when its keys expire."""

    variables: dict[str, str] = {}
    expiry: datetime | None = None


class S3Settings:
    """The settings as they are now. Calling it gives a profile's keys, renewed if they expire soon."""

    def __init__(self) -> None:
        self._profile = _read_profile() if _should_read_profile() else Profile()
        self.has_profile_keys = "AWS_ACCESS_KEY_ID" in self._profile.variables
        environment_variables = {name: value for name, value in os.environ.items() if value}
        # Both of these have an older name too, which must also come before the profile.
        legacy_variables = {
            "AWS_REGION": environment_variables.get("AWS_DEFAULT_REGION"),
            "AWS_ENDPOINT_URL": environment_variables.get("AWS_ENDPOINT"),
        }
        self.variables = {"AWS_REGION": "us-east-1"} | self._profile.variables
        self.variables |= {name: value for name, value in legacy_variables.items() if value} | environment_variables
        # obstore would ask the metadata service in spite of this variable.
        has_source = _is_true("AWS_SKIP_SIGNATURE") or self.variables.keys() & {*_BEFORE_PROFILE, *_CONTAINER_ROLE}
        if _is_true("AWS_EC2_METADATA_DISABLED") and not has_source:
            raise StorageError(NO_CREDENTIALS)

    def __call__(self) -> S3Credential:
        if self._profile.expiry and self._profile.expiry < datetime.now(UTC) + _RENEWAL:
            self._profile = _read_profile()
        profile = self._profile
        return {
            "access_key_id": profile.variables["AWS_ACCESS_KEY_ID"],
            "secret_access_key": profile.variables["AWS_SECRET_ACCESS_KEY"],
            "token": profile.variables.get("AWS_SESSION_TOKEN"),
            "expires_at": profile.expiry,
        }

    def build_environment(self) -> dict[str, str]:
        """The environment for another program that is built on the same Rust client, and needs the store briefly."""
        variables = {name: value for name, value in self.variables.items() if name != "AWS_PROFILE"}
        return variables | ({"SSL_CERT_FILE": bundle} if (bundle := variables.get("AWS_CA_BUNDLE")) else {})


def _is_true(name: str) -> bool:
    return os.environ.get(name, "").lower() in ("1", "true", "on", "yes", "y")


def _has_credential_variables() -> bool:
    return any(map(os.environ.get, _BEFORE_PROFILE)) or _is_true("AWS_SKIP_SIGNATURE")


def _should_read_profile() -> bool:
    """Whether there is a profile to read. Raises `MissingExtra` if the keys or the endpoint depend on it."""
    paths = (Path(os.path.expanduser(os.environ.get(name, default))) for name, default in _PROFILE_FILES.items())
    files = [path for path in paths if os.access(path, os.R_OK)]
    if importlib.util.find_spec("botocore"):
        return bool(files or os.environ.get("AWS_PROFILE"))
    if os.environ.get("AWS_PROFILE") and not _has_credential_variables():
        require_extra("aws", "botocore", "AWS_PROFILE")
    # Ignoring a profile's endpoint would send the requests for a private store to Amazon.
    for path in files:
        if not any(map(os.environ.get, _ENDPOINT_VARIABLES)) and b"endpoint_url" in path.read_bytes():
            require_extra("aws", "botocore", f"AWS_ENDPOINT_URL is not set, and reading endpoint_url from {path}")
    return False


def _read_profile() -> Profile:
    options = ["--no-credentials"] if _has_credential_variables() else []
    command = [sys.executable, "-P", str(Path(__file__).with_name("aws_profile.py")), *options]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    process = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise StorageError(f"the AWS profile {os.environ.get('AWS_PROFILE') or 'default'} cannot be used: {cause}")
    return msgspec.json.decode(process.stdout, type=Profile)
