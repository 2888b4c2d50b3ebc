"""A mutating webhook that puts a classic sidecar first in a pod, as a service mesh does."""

import json
import ssl
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.e2e.cluster import run_command, wait_until

LABELS = {"inject": "true"}


class _Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        worker = request["object"]["spec"]["containers"][0]
        sidecar = {key: worker[key] for key in ("image", "imagePullPolicy", "securityContext")}
        sidecar["command"] = ["sh", "-c", "trap exit TERM; sleep 9999 & wait"]
        names = self.server.sidecar_names
        patch = json.dumps(
            [{"op": "add", "path": "/spec/containers/0", "value": sidecar | {"name": name}} for name in names]
        ).encode()
        response = {
            "uid": request["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": b64encode(patch).decode(),
        }
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def inject_sidecars(namespace, host, image, directory, sidecar_names=("a-sidecar",)):
    """Install the webhook, and yield the labels that select a pod for injection."""
    key = directory / "key.pem"
    certificate = directory / "certificate.pem"
    names = ("-subj", "/CN=injector", "-addext", f"subjectAltName=IP:{host}")
    run_command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer((host, 0), _Injector) as server:
        server.sidecar_names = sidecar_names
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        authority = b64encode(certificate.read_bytes()).decode()
        webhook = {
            "name": "injector.fimjob.dev",
            "clientConfig": {"url": f"https://{host}:{server.server_port}", "caBundle": authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
            "objectSelector": {"matchLabels": LABELS},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        type_meta = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        namespace.apply(type_meta | {"metadata": {"name": namespace.name}, "webhooks": [webhook]})
        try:
            wait_until(lambda: sidecar_names[0] in _create_dry_run_pod(namespace, image), "the webhook to apply")
            yield LABELS
        finally:
            namespace.run_kubectl("delete", type_meta["kind"], namespace.name)
            server.shutdown()


def _create_dry_run_pod(namespace, image):
    restricted = {
        "allowPrivilegeEscalation": False,
        "runAsNonRoot": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    spec = {"containers": [{"name": "try", "image": image, "securityContext": restricted}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "try", "labels": LABELS}, "spec": spec}
    return namespace.run_kubectl("create", "--filename=-", "--dry-run=server", "--output=json", stdin=json.dumps(pod))
