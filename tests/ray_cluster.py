"""A Ray head and a second node on loopback, with one CPU each.

Ray's head would otherwise probe cloud metadata addresses, and find its own by way of a public one. Where the
user may make one, the test's thread and all that it starts are also in a loopback-only network namespace.
"""

import ctypes
import fcntl
import os
import secrets
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

import tiny
from lab.runs import processes

_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1
_HEAD = (
    "--node-ip-address=127.0.0.1 --include-dashboard=false --disable-usage-stats "
    "--num-cpus=1 --num-gpus=0 --object-store-memory=83886080"
)
# `ray start` joins no cluster while Ray is kept to loopback, so a node is made as `ray.cluster_utils` does.
_JOIN = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

size = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 << 20}
ports = {"node_manager_port": 0, "min_worker_port": 0, "dashboard_agent_listen_port": None}
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", **size, **ports), head=False)
print("Ray runtime started", flush=True)
signal.pause()
"""


@contextmanager
def only_loopback():
    libc = ctypes.CDLL(None)
    if sys.platform != "linux":
        yield
        return
    with Path("/proc/thread-self/ns/net").open() as outside:
        if libc.unshare(_CLONE_NEWNET):
            yield
            return
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, home, ending):
        self._home, self._ending, self._started = home, ending, 0
        self.address = f"127.0.0.1:{(port := free_port())}"
        head = f"-m ray.scripts.scripts start --block --head --port={port} --temp-dir={home} {_HEAD}"
        self.head = self._start([sys.executable, *head.split()])
        self.second = self.add_node()

    def add_node(self, before=()):
        """`before` is a command to start it under."""
        return self._start([*before, sys.executable, "-c", _JOIN, self.address])

    def _start(self, command):
        self._started += 1
        log = Path(self._home, f"node-{self._started}.log")
        with log.open("wb") as output:
            node = psutil.Popen(
                command,
                env=processes.environment({"HOME": self._home}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._ending.callback(end, node)
        tiny.until(lambda: b"Ray runtime started" in log.read_bytes() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node


def end(node):
    """By process id. `ray stop` would end every Ray process on the machine."""
    with suppress(psutil.Error):
        for process in [node, *node.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
    node.wait()


@contextmanager
def started():
    settings = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    }
    # A short path, since Ray keeps its sockets there.
    with (
        only_loopback(),
        TemporaryDirectory() as home,
        pytest.MonkeyPatch.context() as patch,
        ExitStack() as ending,
    ):
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        for name, value in (settings | {"RAY_TMPDIR": home}).items():
            patch.setenv(name, value)
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        cluster = Cluster(home, ending)
        patch.setenv("RAY_ADDRESS", cluster.address)
        yield cluster
