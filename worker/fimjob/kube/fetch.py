"""Copies a result from a PersistentVolumeClaim through a temporary pod that mounts it. The `edit` role permits this."""

import json
import posixpath
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kubernetes.stream import ws_client
from websocket import ABNF, WebSocket, WebSocketException, create_connection

from fimjob.errors import FimjobError, InvalidInput, StorageError
from fimjob.io.output.commit.directory import SUMMARY
from fimjob.io.output.formats.syntax import get_file_suffix
from fimjob.io.storage import Directory, LocalDirectory
from fimjob.kube.api import Api, ApiError, Object
from fimjob.spec.loading.manifest import from_spec
from fimjob.spec.summary import decode_summary

CONTAINER = "reader"
POD_START_TIMEOUT_SECONDS = 300
READ_TIMEOUT_SECONDS = 60
# The pod terminates after this time even if this process is killed before it deletes the pod.
POD_LIFETIME_SECONDS = 6 * 3600
# The fields of the job's pod spec that determine scheduling and file access.
_INHERITED_FIELDS = ("securityContext", "serviceAccountName", "imagePullSecrets", "nodeSelector", "tolerations")


def fetch_result(api: Api, fimjob: Object, destination: str) -> None:
    """Copy the result of a succeeded FIMJob. The summary is written last, so a partial copy is not a valid result."""
    job = from_spec(fimjob["spec"])
    result_path = job.output.path or ""
    volume = job.find_volume(result_path)
    if not volume or not volume.claim_name:
        raise InvalidInput(
            f"the result at {result_path} is not on a claim; read a URL with `fimjob show` or fimjob.open"
        )
    destination_path = Path(destination).expanduser().absolute()
    suffix = get_file_suffix(result_path)
    if suffix != get_file_suffix(destination):
        result_type = f"a {suffix} file" if suffix else "a directory"
        raise InvalidInput(f"the result is {result_type}, so the destination {destination} must be {result_type} too")
    if destination_path.exists() and (not destination_path.is_dir() or any(destination_path.iterdir())):
        raise InvalidInput(f"the destination {destination} exists already; remove it, or choose another path")
    job_name = fimjob["status"]["jobName"]
    if (batch_job := api.get("Job", job_name)) is None:
        raise FimjobError(f"the Job {job_name} has been deleted, so the image for the reader pod is unknown")
    with _run_pod(api, _build_reader_pod(fimjob, batch_job["spec"]["template"]["spec"], volume.mount_path)) as pod_name:
        if suffix:
            chunks = _read_pod_file(api, pod_name, result_path)
            _write_chunks(chunks, LocalDirectory(destination_path.parent), destination_path.name)
            return
        summary = b"".join(_read_pod_file(api, pod_name, posixpath.join(result_path, SUMMARY)))
        parts = decode_summary(summary, result_path).parts
        directory = LocalDirectory(destination_path)
        try:
            for part in parts:
                _write_chunks(_read_pod_file(api, pod_name, posixpath.join(result_path, part)), directory, part)
            directory.write(SUMMARY, summary)
        except BaseException:
            directory.remove(parts)
            raise


def _write_chunks(chunks: Iterator[bytes], directory: Directory, name: str) -> None:
    with directory.open_writer(name) as stream:
        stream.writelines(chunks)


def _build_reader_pod(fimjob: Object, job_pod_spec: Object, mount_path: str) -> Object:
    [worker] = job_pod_spec["containers"]
    [mount] = (mount for mount in worker["volumeMounts"] if mount["mountPath"] == mount_path)
    resources = {"cpu": "100m", "memory": "64Mi"}
    container = {
        **{key: worker[key] for key in ("image", "imagePullPolicy", "securityContext")},
        "name": CONTAINER,
        "command": ["sleep", str(POD_LIFETIME_SECONDS)],
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [mount | {"readOnly": True}],
    }
    owner = {key: fimjob["metadata"][key] for key in ("name", "uid")}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": f"{owner['name']}-fetch-",
            "ownerReferences": [{"apiVersion": fimjob["apiVersion"], "kind": fimjob["kind"], **owner}],
        },
        "spec": {
            **{key: job_pod_spec[key] for key in _INHERITED_FIELDS if key in job_pod_spec},
            "containers": [container],
            "volumes": [volume for volume in job_pod_spec["volumes"] if volume["name"] == mount["name"]],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": POD_LIFETIME_SECONDS,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
        },
    }


@contextmanager
def _run_pod(api: Api, manifest: Object) -> Iterator[str]:
    """Create a pod, yield its name once it is running, and delete it on exit."""
    pod = api.create("Pod", manifest)
    name = pod["metadata"]["name"]
    deadline = time.monotonic() + POD_START_TIMEOUT_SECONDS
    try:
        while (status := pod["status"])["phase"] != "Running":
            if status["phase"] != "Pending" or time.monotonic() > deadline:
                messages = (entry.get("message") for entry in [status, *status.get("conditions", [])])
                raise FimjobError(f"the reader pod {name} did not start: {next(filter(None, messages), '')}")
            time.sleep(0.3)
            pod = api.get("Pod", name) or {"status": {"phase": "Failed", "message": "it was deleted"}}
        yield name
    finally:
        with suppress(ApiError):
            api.delete("Pod", {"metadata": {"name": name}})


def _read_pod_file(api: Api, pod_name: str, path: str) -> Iterator[bytes]:
    """Yield a file's content one WebSocket frame at a time. Raises `StorageError` unless `cat` reports success."""
    stderr = b""
    try:
        with closing(_open_exec_socket(api, pod_name, ["cat", "--", path])) as socket:
            # The first byte of a frame is its channel. The error channel carries the exit status, after all output.
            while (frame := socket.recv_data())[0] != ABNF.OPCODE_CLOSE:
                channel = int.from_bytes(frame[1][:1])
                payload = frame[1][1:]
                if channel == ws_client.STDOUT_CHANNEL:
                    yield payload
                elif channel == ws_client.STDERR_CHANNEL:
                    stderr += payload
                elif channel == ws_client.ERROR_CHANNEL and payload:
                    if json.loads(payload)["status"] == "Success":
                        return
                    raise OSError((stderr or payload).decode(errors="replace").strip())
            raise OSError("the connection was closed before the end of the file")
    except (OSError, WebSocketException) as error:
        raise StorageError(f"cannot read {path}: {error}") from None


def _open_exec_socket(api: Api, pod_name: str, command: list[str]) -> WebSocket:
    """Start `command` in the pod. The library's own client drops impersonation headers and buffers without bound."""
    query = {"command": command, "container": CONTAINER, "stdout": "true", "stderr": "true"}
    _, url, headers, _ = api.build_request("GET", "Pod", f"/{pod_name}/exec", None, **query)
    configuration = api.client.configuration
    tls_options = {
        "cert_reqs": ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE,
        "ca_certs": configuration.ssl_ca_cert,
        "certfile": configuration.cert_file,
        "keyfile": configuration.key_file,
        "server_hostname": configuration.tls_server_name,
    }
    return create_connection(
        ws_client.get_websocket_url(url),
        READ_TIMEOUT_SECONDS,
        header=[f"{name}: {value}" for name, value in headers.items()],
        subprotocols=[ws_client.V5_CHANNEL_PROTOCOL, ws_client.V4_CHANNEL_PROTOCOL],
        sslopt=tls_options,
        **ws_client.websocket_proxycare({}, configuration, url, headers),
    )
