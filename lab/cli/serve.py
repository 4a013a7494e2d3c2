"""lab up, lab demo and lab doctor."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli.proof import print_comparison
from lab.cli.shared import Commands, common, open_workspace, report, tell
from lab.progress import showing

if TYPE_CHECKING:
    from lab.api.comparison import Comparison
    from lab.api.servers import App, Server
    from lab.api.workspace import Workspace

app = Commands()

_TITLES = {"rate": "Rating app", "dashboard": "Dashboard"}
_SAMPLES = 3


@app.command()
def up(
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs accounts: see lab user.")
    ] = "127.0.0.1",
    rate_port: Annotated[int | None, typer.Option(help="Default: 7860, or the next that is free.")] = None,
    dashboard_port: Annotated[
        int | None, typer.Option(help="Default: 8501, or the next that is free.")
    ] = None,
) -> None:
    """Start the rating app and the dashboard. An empty workspace gets a starter dataset."""
    with _serving(open_workspace(), host, {"rate": rate_port, "dashboard": dashboard_port}) as servers:
        report({name: server.url for name, server in servers.items()}, *_addresses(servers))
        _stay_up(servers)


@app.command()
def demo(
    no_serve: Annotated[bool, typer.Option("--no-serve", help="Do not start the apps.")] = False,
    model: Annotated[
        str | None, typer.Option(help="The model to improve. Default: SmolLM2-135M-Instruct.")
    ] = None,
    scorer: Annotated[str, typer.Option(help="The taste to learn.")] = "sentiment",
) -> None:
    """Run the whole loop with a scorer in place of people, and print the verdict."""
    from lab.api.services.demo import Demo

    opened = open_workspace()
    loop = Demo(opened, model, scorer)
    with _serving(opened, "127.0.0.1", {} if no_serve else dict.fromkeys(("rate", "dashboard"))) as servers:
        for line in _addresses(servers):
            tell(line)
        comparison = loop.run(tell)
        if not common.get().as_json:
            report(None, *_samples(comparison))
        print_comparison(comparison)
        if servers:
            tell("\n" + "\n".join(_addresses(servers)))
            _stay_up(servers)


@app.command()
def doctor() -> None:
    """Try every stage on this machine, and print a report that you can paste into a bug report."""
    from lab.api.services.doctor import examine

    with showing() as progress:
        found = examine(progress)
    report({"ok": found.ok, **asdict(found)}, found.verdict, "", found.details)
    if not found.ok:
        raise typer.Exit(1)


@contextmanager
def _serving(
    workspace: "Workspace", host: str, ports: "dict[App, int | None]"
) -> "Iterator[dict[App, Server]]":
    from lab.api import servers
    from lab.api.services.accounts import accounts_of
    from lab.api.services.demo import install_starter

    accounts_of(workspace).check_address(host)
    with ExitStack() as ending:
        for number in (signal.SIGTERM, signal.SIGHUP):
            ending.callback(signal.signal, number, signal.signal(number, lambda *_: sys.exit(0)))
        started = servers.start(workspace.path, host, ports)
        for server in started.values():
            ending.callback(server.stop)
        if started and not workspace.datasets():
            install_starter(workspace)
        for server in started.values():
            server.wait_until_up()
        yield started


def _addresses(servers: "dict[App, Server]") -> list[str]:
    return [f"{_TITLES[name] + ':':<12}{server.url}" for name, server in servers.items()]


def _stay_up(servers: "dict[App, Server]") -> None:
    sys.stdout.flush()
    tell("Ctrl-C closes the apps. Runs carry on without them.")
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(1)
            for server in servers.values():
                server.check()


def _samples(comparison: "Comparison") -> Iterator[str]:
    """The first few test prompts, whoever won them."""
    after, before = comparison.models
    answers = comparison.answers().pivot(index="prompt", columns="model", values="text")
    for prompt, row in answers.head(_SAMPLES).iterrows():
        yield f"\n{prompt}"
        yield f"  before: {' '.join(row[before].split())}"
        yield f"  after:  {' '.join(row[after].split())}"
    yield ""
