"""The operator's entry point. kopf runs the watches and the liveness probe; its handlers only enqueue a reconcile."""

import asyncio
import dataclasses
import logging
import ssl
from typing import Any

import click
import kopf
import prometheus_client
from kubernetes.client import Configuration

from fimjob.kube.api import Api
from fimjob.kube.connection import create_in_cluster_client, disable_strict_x509
from fimjob.spec.loading.manifest import API_VERSION
from fimjob_operator import metrics
from fimjob_operator.decide.lifecycle import parse_status
from fimjob_operator.reconcile import reconcile
from fimjob_operator.reconcile_queue import THREAD_COUNT, JobKey, ReconcileQueue
from fimjob_operator.snapshot import JOB_LABEL, Object, Settings
from fimjob_operator.watchdog import Watchdog

HEALTH_PORT = 8080
METRICS_PORT = 9090
RESYNC_SECONDS = 30

logger = logging.getLogger("fimjob_operator")


class ClusterConnectionInfo(kopf.ConnectionInfo):
    """kopf's connection settings, with the same certificate verification as the operator's own client."""

    def as_ssl_context(self) -> ssl.SSLContext:
        return disable_strict_x509(super().as_ssl_context())


@kopf.on.login()
def login(**context: Any) -> kopf.ConnectionInfo | None:
    """kopf calls this again after a 401, so a rotated token is reloaded."""
    info = kopf.login_with_service_account(**context)
    return ClusterConnectionInfo(**dataclasses.asdict(info)) if info else None


@kopf.on.startup()
async def start_resync(memo: kopf.Memo, **_: Any) -> None:
    memo.resync = asyncio.create_task(_run_resync_loop(memo))


@kopf.on.event(API_VERSION, "fimjobs")
async def on_fimjob_event(event: kopf.RawEvent, body: kopf.Body, memo: kopf.Memo, **_: Any) -> None:
    key = JobKey(body.meta["namespace"], body.meta["name"])
    if event["type"] == "DELETED":
        memo.watchdog.remove_job(key)
        memo.gauges.remove_job(key)
    else:
        memo.watchdog.record_version(key, body.meta["resourceVersion"])
        memo.gauges.update(key, parse_status(dict(body)))
    # The operator's own status updates need no reconcile.
    if event["type"] != "MODIFIED" or body.status.get("observedGeneration") != body.meta["generation"]:
        memo.queue.enqueue(key)


@kopf.on.event("batch/v1", "jobs", labels={JOB_LABEL: kopf.PRESENT}, id="job")
@kopf.on.event("v1", "pods", labels={JOB_LABEL: kopf.PRESENT}, id="pod")
async def on_child_event(body: kopf.Body, memo: kopf.Memo, **_: Any) -> None:
    memo.queue.enqueue(JobKey(body.meta["namespace"], body.meta.labels[JOB_LABEL]))


@kopf.on.probe(id="watch")
async def check_watch(memo: kopf.Memo, **_: Any) -> str:
    if memo.watchdog.is_stalled:
        raise kopf.PermanentError("the FIMJob watch has stopped delivering events")
    return "alive"


async def _run_resync_loop(memo: kopf.Memo) -> None:
    """List the FIMJobs every `RESYNC_SECONDS`, to detect a stalled watch and reconcile the changes that it missed."""
    while True:
        try:
            fimjobs = [fimjob for api in memo.scopes for fimjob in await asyncio.to_thread(api.list, "FIMJob")]
        except Exception as error:
            logger.warning("could not list the FIMJobs: %r", error)
        else:
            versions = dict(map(_get_key_and_version, fimjobs))
            for key in memo.watchdog.find_lagging_jobs(versions):
                memo.queue.enqueue(key)
            memo.gauges.remove_all_except(set(versions))
            for key, fimjob in zip(versions, fimjobs, strict=True):
                memo.gauges.update(key, parse_status(fimjob))
        await asyncio.sleep(RESYNC_SECONDS)


def _get_key_and_version(fimjob: Object) -> tuple[JobKey, str]:
    metadata = fimjob["metadata"]
    return JobKey(metadata["namespace"], metadata["name"]), metadata["resourceVersion"]


def get_listen_addresses(pod_ip: str) -> tuple[str, str]:
    """Return the metrics host and the liveness URL: the wildcard address of the IP family of `pod_ip`."""
    host, url_host = ("::", "[::]") if ":" in pod_ip else ("0.0.0.0", "0.0.0.0")
    return host, f"http://{url_host}:{HEALTH_PORT}/healthz"


def _build_kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 30
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.label_selectors["v1", "pods"] = JOB_LABEL
    settings.watching.label_selectors["batch/v1", "jobs"] = JOB_LABEL
    return settings


@click.command()
@click.option("--namespace", required=True, help="The namespace that the operator runs in.")
@click.option("--image", required=True, help="The image of the jobs' pods.")
@click.option("--image-pull-policy", default="IfNotPresent")
@click.option("--image-pull-secret", multiple=True, help="A Secret, in each job's namespace, to pull the image with.")
@click.option("--pod-ip", envvar="POD_IP", default="", help="The address of the operator's pod.")
@click.option("--watch", multiple=True, help="A namespace to serve. Without one, all are served.")
def main(
    namespace: str,
    image: str,
    image_pull_policy: str,
    image_pull_secret: tuple[str, ...],
    pod_ip: str,
    watch: tuple[str, ...],
) -> None:
    kopf.configure(log_format=kopf.LogFormat.JSON)
    # At INFO level, these loggers record every handled event and every probe.
    for logger_name in ("kopf.objects", "kopf.activities.probe", "aiohttp.access"):
        logging.getLogger(logger_name).setLevel(logging.WARNING)
    configuration = Configuration()
    configuration.connection_pool_maxsize = THREAD_COUNT + 1  # one per reconcile thread, and one for the resync
    client = create_in_cluster_client(configuration)
    settings = Settings(namespace, image, image_pull_policy, image_pull_secret)
    gauges = metrics.JobGauges()
    for served_namespace in watch or [namespace]:
        gauges.add_namespace(served_namespace)
    prometheus_client.REGISTRY.register(gauges)
    metrics_host, health_url = get_listen_addresses(pod_ip)
    prometheus_client.start_http_server(METRICS_PORT, metrics_host)
    memo = kopf.Memo(
        queue=ReconcileQueue(lambda key: reconcile(Api(client, key.namespace), key.name, settings)),
        watchdog=Watchdog(),
        gauges=gauges,
        scopes=[Api(client, scope) for scope in watch or [None]],
    )
    kopf.run(
        settings=_build_kopf_settings(),
        memo=memo,
        standalone=True,
        clusterwide=not watch,
        namespaces=watch,
        liveness_endpoint=health_url,
    )


if __name__ == "__main__":
    main()
