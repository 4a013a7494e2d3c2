"""Real runtimes, for tests and benchmarks. `.ci/runtimes` installs them, or they may be on the PATH.

    with runtimes.llama_server(folder / "model.gguf") as server:
        server.post("/v1/chat/completions", messages=turns)      # or give f"{server.url}/v1" to the lab

    with runtimes.ollama() as ollama:
        ollama.create("mine", folder)
        ollama.post("/api/chat", model="mine", messages=turns)

Both listen on loopback with their online features off. Ollama also gets a network namespace that has nothing
but loopback, where the user may make one.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

INSTALLED = Path(__file__).parents[1] / ".runtimes"
# Only a failure waits this long.
PATIENCE_SECONDS = 300
# A process of its own, since it may have to enter the server's namespace. A request with no body is a GET.
_CLIENT = """
import http.client, json, sys

for path, body in map(json.loads, sys.stdin):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=int(sys.argv[2]))
    connection.request("POST" if body else "GET", path, body and json.dumps(body).encode())
    reply = connection.getresponse()
    print(json.dumps([reply.status, reply.read().decode(errors="replace")]), flush=True)
"""


def needed(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This needs {what}. Run: .ci/runtimes")
    return found


def program(name):
    folders = [*map(str, INSTALLED.glob("*/bin")), os.environ["PATH"]]
    return needed(shutil.which(name, path=os.pathsep.join(folders)), name)


def transformers_4():
    """The environment in which Python imports transformers 4."""
    folder = INSTALLED / "transformers-4"
    needed(folder.is_dir(), "transformers 4")
    return {**os.environ, "PYTHONPATH": str(folder)}


@dataclass
class Server:
    port: int
    client: subprocess.Popen
    enter: list[str]
    """What goes before a command that is to reach the server."""
    env: dict[str, str]

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def request(self, path, body=None):
        print(json.dumps([path, body]), file=self.client.stdin, flush=True)
        return json.loads(self.client.stdout.readline())

    def post(self, path, **body):
        status, text = self.request(path, body)
        assert status == 200, text
        return json.loads(text)


class Ollama(Server):
    def create(self, name, folder):
        command = [*self.enter, program("ollama"), "create", name, "-f", Path(folder) / "Modelfile"]
        env = self.env | {"OLLAMA_HOST": f"127.0.0.1:{self.port}"}
        done = subprocess.run(command, env=env, capture_output=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == 0, done.stderr[-300:]

    def post(self, path, options=None, **body):
        """With its default threads and context, Ollama can hang on a small machine."""
        small = {"num_thread": 1, "num_ctx": 512}
        return super().post(path, stream=False, options=small | (options or {}), **body)


@contextmanager
def llama_server(file, *options):
    command = [program("llama-server"), "--model", file, "--host", "127.0.0.1", "--port", "0", "--offline"]
    command += ["--jinja", "--threads", "1", "--ctx-size", "1024", "--parallel", "1", *options]
    with _serving(Server, command, {}, [], "/health") as server:
        yield server


@contextmanager
def ollama():
    command, enter = [program("ollama"), "serve"], []
    as_user = ["--user", "--map-root-user"] if os.geteuid() else []
    isolated = ["unshare", *as_user, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if shutil.which("nsenter") and subprocess.run([*isolated, "true"], capture_output=True).returncode == 0:
        command = [*isolated, *command]
        enter = ["nsenter", *(["--user", "--preserve-credentials"] if as_user else []), "--net", "--target"]
    settings = {"OLLAMA_NO_CLOUD": "1", "OLLAMA_HOST": "127.0.0.1:0", "OLLAMA_MAX_LOADED_MODELS": "1"}
    with _serving(Ollama, command, settings, enter, "/api/version") as server:
        yield server


@contextmanager
def _serving(kind, command, settings, enter, health):
    with (
        TemporaryDirectory() as home,
        (log := Path(home, "log")).open("wb") as output,
        ExitStack() as started,
    ):
        env = {"PATH": os.environ["PATH"], "HOME": home, **settings}
        process = psutil.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        started.callback(_end, process)
        deadline = time.monotonic() + PATIENCE_SECONDS

        def wait_for(condition):
            while not (found := condition()):
                assert process.poll() is None and time.monotonic() < deadline, log.read_bytes()[-2000:]
                time.sleep(0.05)
            return found

        # From its own log, so that a test never talks to a server that is not its own.
        port = wait_for(lambda: re.search(rb"[Ll]istening on \S*127\.0\.0\.1:(\d+)", log.read_bytes()))[
            1
        ].decode()
        enter = [*enter, str(process.pid)] if enter else []
        asking = [*enter, sys.executable, "-I", "-S", "-c", _CLIENT, port, str(PATIENCE_SECONDS)]
        client = psutil.Popen(asking, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        started.callback(_end, client)
        server = kind(int(port), client, enter, env)
        wait_for(lambda: server.request(health)[0] == 200)
        yield server


def _end(process):
    """With its children, such as Ollama's runner."""
    with suppress(psutil.Error):
        for own in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                own.kill()
    process.communicate()
