"""The two kinds of storage that jobs use: a ReadWriteMany claim and a bucket."""

import uuid
from pathlib import Path

from obstore.store import S3Store
from pyarrow.fs import S3FileSystem

from tests.e2e.capacity import make_workers
from tests.e2e.settings import get_setting

DISCARD = {"fimjob.dev/discard-result": "true"}
REGION = "us-east-1"


def make_unique_name(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Volume:
    """A claim named `data`, mounted at /data in pods and accessible to tests at `directory`."""

    def __init__(self, namespace):
        self.directory = Path(get_setting("DATA"), namespace.name)
        self.directory.mkdir()
        self.directory.chmod(0o777)
        size = {"storage": "10Gi"}
        shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        volume = {"capacity": size, "hostPath": {"path": str(self.directory)}, **shared}
        claim = {"resources": {"requests": size}, "volumeName": namespace.name, **shared}
        metadata = {"name": namespace.name, "labels": {"fimjob.dev/e2e": "true"}}
        namespace.apply(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": volume},
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim},
        )
        namespace.run_kubectl("wait", "pvc/data", "--for=jsonpath={.status.phase}=Bound", "--timeout=240s")

    def write(self, name, content):
        (self.directory / name).write_bytes(content)
        (self.directory / name).chmod(0o644)
        return name

    def make_spec(self, source, worker_count=1, **fields):
        return {
            "output": {"path": f"/data/{make_unique_name('result')}"},
            "workers": make_workers(worker_count),
            "volumes": [{"claimName": "data", "mountPath": "/data"}],
            **fields,
            "input": {"path": f"/data/{source}", **fields.get("input", {})},
        }

    def get_output_path(self, spec):
        return self.directory / spec["output"]["path"].removeprefix("/data/")


class Bucket:
    """A new bucket, and a Secret named `s3` with its keys."""

    def __init__(self, namespace):
        self.name = namespace.name
        self.endpoint = get_setting("S3")
        key = get_setting("S3_KEY")
        self.secret = get_setting("S3_SECRET")
        access = {"access_key": key, "secret_key": self.secret, "region": REGION, "endpoint_override": self.endpoint}
        S3FileSystem(allow_bucket_creation=True, **access).create_dir(self.name)
        access = {"access_key_id": key, "secret_access_key": self.secret, "region": REGION, "endpoint": self.endpoint}
        self.store = S3Store(self.name, client_options={"allow_http": True}, **access)
        keys = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": self.secret}
        namespace.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": keys})

    def make_spec(self, source, endpoint=None, **fields):
        env = {"AWS_ENDPOINT_URL": endpoint or self.endpoint, "AWS_REGION": REGION, "AWS_EC2_METADATA_DISABLED": "true"}
        pod = {
            "env": [{"name": name, "value": value} for name, value in env.items()],
            "envFrom": [{"secretRef": {"name": "s3"}}],
        }
        return {
            "input": {"path": f"s3://{self.name}/{source}"},
            "output": {"path": f"s3://{self.name}/{make_unique_name('result')}"},
            "workers": make_workers(),
            **fields,
            "pod": pod | fields.get("pod", {}),
        }

    def list_names(self, spec):
        """List the objects under the job's output path."""
        prefix = self._get_prefix(spec)
        return sorted(entry["path"].removeprefix(prefix) for entry in self.store.list(prefix).collect())

    def download(self, spec, directory):
        """Download the job's output, without its work directory."""
        for name in self.list_names(spec):
            if "/" not in name:
                (directory / name).write_bytes(self.store.get(self._get_prefix(spec) + name).bytes())
        return directory

    def _get_prefix(self, spec):
        return spec["output"]["path"].removeprefix(f"s3://{self.name}/") + "/"
