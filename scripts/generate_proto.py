"""Rewrites the generated gRPC code in worker/fimjob/cluster/proto from proto/."""

import sys
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    sources = sorted(map(str, (ROOT / "proto").rglob("*.proto")))
    outputs = [f"--{kind}_out={ROOT / 'worker'}" for kind in ("python", "pyi", "grpc_python")]
    return int(protoc.main(["protoc", f"--proto_path={ROOT / 'proto'}", *outputs, *sources]))


if __name__ == "__main__":
    sys.exit(main())
