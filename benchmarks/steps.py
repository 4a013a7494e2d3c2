"""How long people wait for each step of a round, a comparison and a save, with the default settings.

It goes --through terminal, python or browser. The browser needs Chromium, and spends --reading seconds on
each vote. The votes favour the shorter answer. --system adds a system prompt of about so many tokens.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import httpx

from harness import conclude, experiment
from lab import starter
from lab.api.services.registry import Registry
from lab.runs.devices import SMALL_MODEL
from lab.types import digest, no_progress

RUN, PATIENCE_MS = "d-round-1", 4 * 3600 * 1000
Steps = dict[str, Callable[[], object]]


@contextmanager
def terminal() -> Iterator[Steps]:
    def lab(*words: object) -> None:
        command = [sys.executable, "-m", "lab", *map(str, words), "--workspace", str(given.ws.path)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert not done.returncode, done.stderr

    yield {
        "pairs": partial(lab, "round", "d", "--model", given.model, "--votes", given.votes),
        "vote": vote,
        "train": partial(lab, "round", "d"),
        "compare": partial(lab, "compare", RUN, given.model, "--dataset", "d"),
        "save": partial(lab, "save", RUN, given.ws.path / "saved"),
    }


@contextmanager
def python() -> Iterator[Steps]:
    ws = given.ws
    yield {
        "pairs": partial(data.round, given.model, votes=given.votes, progress=no_progress),
        "vote": vote,
        "train": partial(data.round, progress=no_progress),
        "compare": partial(ws.compare, RUN, given.model, dataset="d", progress=no_progress),
        "save": lambda: ws.run(RUN).save(ws.path / "saved"),
    }


@contextmanager
def browser() -> Iterator[Steps]:
    from playwright.sync_api import expect, sync_playwright

    Registry(given.ws).register("model", "today", given.model)
    with ExitStack() as stack:
        url, playwright = stack.enter_context(rating_app()), stack.enter_context(sync_playwright())
        chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(PATIENCE_MS)
        home = page.locator("#tab-home")

        def take(label: str, until: str) -> None:
            home.get_by_role("button", name=label).click()
            home.get_by_role("button", name=until).wait_for()

        def vote_on_the_page() -> None:
            home.get_by_role("button", name="Vote on").click()
            desk, took = page.locator("#tab-rate"), []
            for done in range(given.votes):
                desk.locator(".meter", has_text=f"{done} of your").wait_for()
                time.sleep(given.reading)
                left, right = desk.locator(".desk .answer .text").all_text_contents()
                began = time.monotonic()
                with page.expect_response("**/gradio_api/run/*"):
                    page.keyboard.press("a" if len(left) < len(right) else "b")
                took.append(time.monotonic() - began)
            print(f"A vote is stored in {median(took):.2f} s, and {max(took):.2f} s at the most.")
            desk.get_by_role("button", name="See what comes next").click()

        def save() -> None:
            page.get_by_role("tab", name="Train", exact=True).click()
            expect(page.get_by_label("Run to save")).to_have_value(RUN, timeout=PATIENCE_MS)
            page.locator("#tab-train").get_by_role("button", name="Save the model").click()
            page.get_by_text(f"Saved {RUN}").first.wait_for()

        page.goto(url)
        home.get_by_label("What do you run today?").select_option("today")
        for offer in home.get_by_label("Set aside").all():
            offer.uncheck()
        take("Continue", "Start round 1")
        home.get_by_label("Votes per round").fill(str(given.votes))
        yield {
            "pairs": partial(take, "Start round 1", "Vote on"),
            "vote": vote_on_the_page,
            "train": partial(take, "Train on the", "Get the verdict"),
            "compare": partial(take, "Get the verdict", "Vote in the arena"),
            "save": save,
        }


@contextmanager
def rating_app() -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, Path(__file__).parents[1] / "apps" / "rate.py", "--port", str(port)]
    env, url = os.environ | {"LAB_WORKSPACE": str(given.ws.path)}, f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as app:
        try:
            httpx.Client(transport=httpx.HTTPTransport(retries=8), trust_env=False).get(url)
            yield url
        finally:
            app.kill()


def vote() -> None:
    for pair in data.rounds()[0].pairs().itertuples():
        data.vote(pair.prompt_id, *sorted([pair.first, pair.second], key=len), rater="simulated")


options = {"through": "terminal", "prompts": 360, "votes": 40, "system": 0, "reading": 5.0}
with experiment(__doc__, model=SMALL_MODEL, **options) as given:
    data, prompts = given.ws.dataset("d", create=True), sorted(starter.prompts(), key=digest)
    data.add_prompts(map(starter.briefly, prompts[: given.prompts]))
    if given.system:
        words = islice(cycle(" ".join(reversed(prompts)).split()), round(given.system / 1.25))
        data.configure(system=f"You are an assistant. Customers have asked: {' '.join(words)}")
    waits = {}
    with {"terminal": terminal, "python": python, "browser": browser}[given.through]() as steps:
        for name, step in steps.items():
            began = time.monotonic()
            step()
            waits[name] = time.monotonic() - began
            print(f"{name}: {waits[name]:.0f} s", flush=True)
    print(", ".join(f"{part} {took:.0f} s" for part, took in data.rounds()[0]._stored.seconds.items()))
    minutes = (waits["pairs"] + waits["train"]) / 60
    conclude({f"raters wait {minutes:.1f} minutes in a round (target 5)": minutes <= 5})
