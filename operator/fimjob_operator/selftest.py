"""`helm test`: creates the FIMJob in a file, waits for it, and checks the number of its rows."""

import time
from typing import IO

import click
import yaml
from kubernetes.client import Configuration

from fimjob.kube.api import Api
from fimjob.kube.connection import create_in_cluster_client
from fimjob_operator.snapshot import is_finished


@click.command()
@click.argument("manifest", type=click.File())
@click.argument("expected_rows", type=int)
def main(manifest: IO[str], expected_rows: int) -> None:
    body = yaml.safe_load(manifest)
    api = Api(create_in_cluster_client(Configuration()), body["metadata"]["namespace"])
    fimjob = api.create("FIMJob", body)
    while not is_finished(fimjob):
        time.sleep(0.5)
        fimjob = api.get("FIMJob", fimjob["metadata"]["name"]) or fimjob
    status = fimjob["status"]
    click.echo(f"{status['phase']}: {status['message']}")
    if status.get("result", {}).get("rows") != expected_rows:
        raise click.ClickException(f"expected {expected_rows} rows, but the result is {status.get('result')}")
    api.delete("FIMJob", fimjob)


if __name__ == "__main__":
    main()
