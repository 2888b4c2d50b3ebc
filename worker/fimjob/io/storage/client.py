"""Creates the client for a bucket from the provider's standard settings.

The client retries missing credentials and untrusted certificates as if they were outages. A probe request with a short
timeout detects these errors first.
"""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import ObjectStore, from_url

from fimjob.errors import StorageError
from fimjob.io.storage.aws import NO_CREDENTIALS, S3Settings

# Requests are retried through an outage of this length. Signed requests expire after five minutes.
RETRY_TIMEOUT = timedelta(minutes=2)
# A cloud's metadata service may need a moment to learn of a new pod.
PROBE_TIMEOUT = timedelta(seconds=3)

# obstore reads these from the environment too, but forgets them all once it is given any one as an argument.
_HTTP_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "default_content_type",
    "http1_only",
    "http2_only",
    "http2_keep_alive_interval",
    "http2_keep_alive_timeout",
    "http2_keep_alive_while_idle",
    "pool_idle_timeout",
    "pool_max_idle_per_host",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "randomize_addresses",
    "read_timeout",
    "timeout",
    "user_agent",
)
_FROM_PROFILE = {"region": "AWS_REGION", "endpoint": "AWS_ENDPOINT_URL"}
# The paths at which a client asks the machine for credentials, which it does only if it was given none.
_NO_CREDENTIALS = {
    r"/latest/(api/token|meta-data/)": f"{NO_CREDENTIALS}. Profiles need the extra fimjob[aws]",
    r"/computeMetadata/": "no Google credentials were found. Set GOOGLE_APPLICATION_CREDENTIALS, "
    "or for a public bucket GOOGLE_SKIP_SIGNATURE=true",
}


def connect(bucket: str) -> ObjectStore:
    """Create the client for `s3://name` or `gs://name`. Raise `StorageError` for a permanent error."""
    arguments = (
        _build_s3_arguments()
        if bucket.startswith("s3:")
        else {"client_options": _build_http_options("GOOGLE_", os.environ)}
    )

    def create_client(retry_timeout: timedelta, max_backoff: timedelta) -> ObjectStore:
        retries = {"max_retries": 1000, "retry_timeout": retry_timeout, "backoff": {"max_backoff": max_backoff}}
        try:
            store: ObjectStore = from_url(bucket, **(arguments | {"retry_config": retries}))
        except (BaseError, ValueError) as error:
            raise StorageError(f"the store's settings are not valid: {describe_store_error(error)}") from None
        return store

    try:
        # Any answer will do, also that there is no such object.
        create_client(PROBE_TIMEOUT, timedelta(seconds=0.5)).head("_summary.json")
    except (BaseError, OSError) as error:
        if cause := _describe_permanent_error(str(error)):
            raise StorageError(cause) from None
    return create_client(RETRY_TIMEOUT, timedelta(seconds=3))


def describe_store_error(error: Exception) -> str:
    """Return only the store's error code and message. The rest of the response may contain credentials."""
    text = str(error).split("Debug source")[0].strip()
    codes = re.findall(r"<(?:Code|Message)>([^<]*)<", text)
    return ": ".join(codes) or re.sub(r"\?\S+", "", text.split("<")[0])


def _describe_permanent_error(error: str) -> str | None:
    """Describe `error` if a retry cannot fix it. obstore uses one exception class, so this matches on the text."""
    if certificate_error := re.search(r"InvalidCertificate\(\s*(?:Other\(\s*OtherError\(\s*)?(\w+)", error):
        if certificate_error[1] == "UnknownIssuer":
            return (
                "the store's certificate is from an unknown certificate authority. "
                "Name a file with that authority's certificate in AWS_CA_BUNDLE, or in SSL_CERT_FILE"
            )
        return f"the store's certificate is not valid: {certificate_error[1]}"
    return next((cause for path, cause in _NO_CREDENTIALS.items() if re.search(path, error)), None)


def _build_s3_arguments() -> dict[str, Any]:
    settings = S3Settings()
    variables = settings.variables
    config = {key: variables[name] for key, name in _FROM_PROFILE.items() if name in variables}
    options = _build_http_options("AWS_", variables)
    if bundle := variables.get("AWS_CA_BUNDLE"):
        try:
            options["root_certificate"] = Path(bundle).expanduser().read_bytes()
        except OSError as error:
            raise StorageError(f"AWS_CA_BUNDLE names {bundle}, which cannot be read: {error.strerror}") from None
    provider = settings if settings.has_profile_keys else None
    return {"config": config, "client_options": options, "credential_provider": provider}


def _build_http_options(prefix: str, variables: Mapping[str, str]) -> dict[str, Any]:
    configured_options = {key: value for key in _HTTP_OPTIONS if (value := variables.get(prefix + key.upper()))}
    # Only an endpoint that the user names can be plain HTTP.
    return {"allow_http": True, **configured_options}
