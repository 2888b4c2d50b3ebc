"""Cluster settings, each in an environment variable FIMJOB_E2E_<NAME>. Tests skip without what they need.

CONTEXT     the kubeconfig context. The suite installs the chart there, and never uses the current context.
IMAGE       repository:tag of an image that is already on every node.
DATA        a directory that this machine and every node see at the same path.
HOST        an address of this machine that pods can reach.
S3          the endpoint of an S3 server. Its keys are in S3_KEY and S3_SECRET.
PID         a shell command that prints the id, on this machine, of the process of $POD in $NAMESPACE.
STOP_NODE   a shell command that powers $NODE off. START_NODE powers it on again.
OLD_CHART   the directory of the last release's chart. OLD_IMAGE is that release's image, on every node.

FIMJOB_DATA names the directory of the public data sets.
"""

import os
import subprocess

import pytest


def get_setting(name):
    if not (value := os.environ.get(f"FIMJOB_E2E_{name}")):
        pytest.skip(f"FIMJOB_E2E_{name} is not set")
    return value


def get_shell_command(name):
    """The shell command in a setting, as a function of its variables."""
    text = get_setting(name)
    return lambda **variables: subprocess.check_output(["bash", "-c", text], env=os.environ | variables, text=True)
