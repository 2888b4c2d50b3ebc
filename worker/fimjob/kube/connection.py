"""Creates API clients from a kubeconfig or a service account, and translates their errors into `FimjobError`."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import ssl
lazy from logging.handlers import BufferingHandler
lazy from urllib.parse import quote

lazy from kubernetes import config
lazy from kubernetes.client import ApiClient, Configuration
lazy from kubernetes.client.exceptions import ApiException
lazy from urllib3.exceptions import HTTPError
lazy from urllib3.util import create_urllib3_context
lazy from yaml import YAMLError

from fimjob.errors import FimjobError, InvalidInput
from fimjob.extras import require_extra
from fimjob.kube.api import Api, ApiError, Object

SERVICE_ACCOUNT_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def connect(kubeconfig: str | os.PathLike[str] | None, context: str | None, namespace: str | None) -> Api:
    """Create a client from a kubeconfig, found as kubectl finds it. In a pod without one, use the service account."""
    require_extra("cluster", "kubernetes.client", "The Kubernetes client")
    path = os.fspath(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
    has_kubeconfig = kubeconfig or context or any(map(os.path.exists, path.split(os.pathsep)))
    with _translate_kubeconfig_errors(path):
        # Retries are off so that an unreachable server is reported at once. `Submission.wait` has its own retry loop.
        if "KUBERNETES_SERVICE_HOST" in os.environ and not has_kubeconfig:
            client = create_in_cluster_client(Configuration(retries=False))
            return Api(client, namespace or SERVICE_ACCOUNT_NAMESPACE_FILE.read_text())
        merged_config = config.kube_config.KubeConfigMerger(path).config
        active_context = config.kube_config.KubeConfigLoader(merged_config, context).current_context
        users = merged_config.safe_get("users") and merged_config["users"]
        user_entry = users and users.get_with_name(active_context["context"].get("user"), safe=True)
        user = (user_entry and user_entry.safe_get("user")) or {}

    def load_client() -> ApiClient:
        return _create_kubeconfig_client(path, active_context["name"], user)

    namespace = namespace or active_context["context"].get("namespace") or "default"
    return Api(load_client(), namespace, _build_impersonation_headers(user), load_client)


def create_in_cluster_client(configuration: Configuration) -> ApiClient:
    """Create a client from the pod's service account. The library rereads its token every minute."""
    config.load_incluster_config(configuration)
    return _create_client(configuration)


def disable_strict_x509(context: ssl.SSLContext) -> ssl.SSLContext:
    """Accept certificates without key identifiers or key usage, as kubectl does. Older EKS and GKE clusters have them.

    The certificate chain, the validity period and the host name are still verified.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def is_transient(error: BaseException) -> bool:
    """Whether the request may succeed on a retry. 410 means that a watch's resourceVersion has expired."""
    if isinstance(error, ApiError):
        return error.code in (410, 429) or error.code >= 500
    # The library wraps TLS errors in ApiException.
    return isinstance(error, HTTPError | ApiException)


@contextmanager
def translate_api_errors(api: Api, action: str) -> Iterator[None]:
    """Raise API and network errors as a `FimjobError` whose message starts with "cannot {action}"."""
    try:
        yield
    except ApiError as error:
        error_class = InvalidInput if error.code in (400, 422) else FimjobError
        raise error_class(f"cannot {action}: {error}") from None
    except (HTTPError, ApiException) as error:
        raise FimjobError(f"cannot {action}: no response from {api.client.configuration.host}: {error}") from None


@contextmanager
def _translate_kubeconfig_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (config.ConfigException, OSError, YAMLError) as error:
        raise InvalidInput(f"cannot use the kubeconfig {path}: {error}") from None


def _create_kubeconfig_client(path: str, context: str, user: Object) -> ApiClient:
    configuration = Configuration(retries=False)
    # When a credential plug-in fails, the library writes the error to the root logger and continues anonymously.
    log = BufferingHandler(capacity=1000)
    log.setLevel(logging.ERROR)
    with _translate_kubeconfig_errors(path):
        logging.root.addHandler(log)
        try:
            config.load_kube_config(path, context, configuration)
        finally:
            logging.root.removeHandler(log)
        if user.get("exec") and not (configuration.api_key or configuration.cert_file):
            causes = "; ".join(record.getMessage() for record in log.buffer) or "it returned no credentials"
            raise config.ConfigException(f"the credential plug-in {user['exec'].get('command')!r} failed: {causes}")
    return _create_client(configuration)


def _create_client(configuration: Configuration) -> ApiClient:
    client = ApiClient(configuration)
    if configuration.verify_ssl and configuration.ssl_ca_cert:
        # Configuration has no option for a TLS context. urllib3 loads the cluster's CA file into this one.
        pool_options = client.rest_client.pool_manager.connection_pool_kw
        pool_options["ssl_context"] = disable_strict_x509(create_urllib3_context())
    return client


def _build_impersonation_headers(user: Object) -> list[tuple[str, str]]:
    """Convert the `as…` fields of a kubeconfig user, which the library ignores, to request headers."""
    values_by_suffix = {"User": [user.get("as")], "Uid": [user.get("as-uid")], "Group": user.get("as-groups") or []}
    for key, values in (user.get("as-user-extra") or {}).items():
        values_by_suffix[f"Extra-{quote(key, safe='')}"] = values
    return [
        (f"Impersonate-{suffix}", str(value))
        for suffix, values in values_by_suffix.items()
        for value in values
        if value is not None and value != ""
    ]
