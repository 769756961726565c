"""Starts the benchmark again with an empty environment and, if it can, only loopback."""

import os
import resource
import shutil
import socket
import subprocess
import sys

from tests.support.outside import TOOLS
from tests.support.servers import PYTHONPATH

_MARK = "BENCH_ISOLATED"


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def is_isolated():
    return _MARK in os.environ


def start_again(arguments):
    """Never returns."""
    environ = {
        _MARK: "1",
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "PYTHONPATH": PYTHONPATH,
        "TURNKEEP_TEST_TOOLS": str(TOOLS),
        "GRPC_ENABLE_FORK_SUPPORT": "0",
        "GRPC_VERBOSITY": "NONE",
    }
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # A stream takes a descriptor.
    command = [*namespace(), sys.executable, "-m", "tests.bench", *arguments]
    os.execve(command[0], command, environ)


def namespace():
    """What runs a command in a new network namespace, or nothing."""
    unshare, ip = shutil.which("unshare"), shutil.which("ip", path=f"{os.defpath}:/usr/sbin:/sbin")
    if unshare and ip:
        as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        prefix = [unshare, "--net", "--ipc", *as_user]  # A killed PostgreSQL leaves IPC segments.
        prefix += ["sh", "-c", '"$0" link set lo up && exec "$@"', ip]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    print("No network namespace is to be had, so this uses the host's loopback.", file=sys.stderr)
    return []
