"""The two apps, each as a child process that ends with its parent. Runs that they start outlive them."""

import os
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from lab.errors import LabError
from lab.runs import processes

App = Literal["rate", "dashboard"]
_PORTS = {"rate": 7860, "dashboard": 8501}
_PACKAGE = Path(__file__).parents[1]
_APPS = _PACKAGE / "_apps" if (_PACKAGE / "_apps").is_dir() else _PACKAGE.parent / "apps"
_START_SECONDS = 180


@dataclass(frozen=True)
class Server:
    url: str
    port: int
    process: subprocess.Popen[bytes]
    log: Path

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._listens():
            self.check()
            if time.monotonic() > deadline:
                raise LabError(f"The app at {self.url} has not started in time. See {self.log}")
            time.sleep(0.2)

    def check(self) -> None:
        if self.process.poll() is not None:
            last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise LabError(f"The app at {self.url} has ended: {last} (Its log is {self.log})")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _listens(self) -> bool:
        with suppress(psutil.Error):
            sockets = psutil.Process(self.process.pid).net_connections("tcp")
            return any(
                s.status == psutil.CONN_LISTEN and s.laddr and s.laddr.port == self.port for s in sockets
            )
        return False


def start(root: Path, host: str, wanted: dict[App, int | None]) -> dict[App, Server]:
    """Start each app on its port, or with None, on the usual one or the next that is free."""
    ports = {app: _free_port(host, app, port) for app, port in wanted.items()}
    if len(set(ports.values())) < len(ports):
        raise LabError("The two apps cannot share a port. Give each its own.")
    shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    urls = {app: f"http://{shown}:{port}" for app, port in ports.items()}
    env = {"LAB_WORKSPACE": str(root), **{f"LAB_{app.upper()}_URL": url for app, url in urls.items()}}
    tether = ["-m", "lab.runs.tether", str(os.getpid())]
    servers = {}
    for app, port in ports.items():
        if app == "rate":
            command = [str(_APPS / "rate.py"), f"--host={host}", f"--port={port}"]
        else:
            options = [f"--server.address={host}", f"--server.port={port}"]
            command = ["-m", "streamlit", "run", str(_APPS / "dashboard.py"), *options]
        log = root / f"{app}.log"
        log.unlink(missing_ok=True)
        servers[app] = Server(urls[app], port, processes.spawn([*tether, *command], log, env), log)
    return servers


def _free_port(host: str, app: App, wanted: int | None) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in range(_PORTS[app], _PORTS[app] + 50) if wanted is None else [wanted]:
        try:
            with socket.create_server((host, port), family=family) as probe:
                return probe.getsockname()[1]
        except (OSError, OverflowError) as error:
            reason = error
    raise LabError(f"Cannot listen on {host} port {port}: {reason}. Choose another address or port.")
