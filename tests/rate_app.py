"""Using the rating app from tests, in a browser or over HTTP."""

import json
import secrets
import time

import httpx
from playwright.sync_api import expect

from data.samples import rows_of
from lab.config.round import RoundSettings
from lab.store import datasets, rounds, votes
from lab.types import Answer, user_turn

PASSWORD = "correct horse"
TRAIN_FORM = {
    "stage": "dpo",
    "form": "{}",
    "dataset": "taste",
    "model": "tiny",
    "preset": "balanced",
    "name": "",
    "devices": ["cpu"],
    "rewards": [],
    "weights": "",
    "backbone": "",
}


def add_dataset(ws, name, prompts, responses=2, overlap=1):
    """`prompts` maps each train prompt to its responses, or is a number of made-up ones: "p0", "p0 r1"."""
    if isinstance(prompts, int):
        prompts = {f"p{n}": [f"p{n} r{index}" for index in range(responses)] for n in range(prompts)}
    with ws._db.transaction():
        info = datasets.ensure(ws._db, name)
        datasets.configure(ws._db, info.id, guidelines=None, overlap=overlap)
        for text, answers in prompts.items():
            prompt, _ = datasets.add_prompt(ws._db, info.id, user_turn(text), "train")
            for answer in answers:
                datasets.add_response(ws._db, prompt.id, Answer(answer), "secret-model")


def open_round(ws, dataset, *pairs):
    """End the round that is open, and have people rate the next. A pair is a prompt's id and two texts."""
    db, dataset_id = ws._db, datasets.get(ws._db, dataset).id
    for earlier in rounds.every(db, dataset_id):
        rounds.finish(db, earlier.id)
    selected = []
    for priority, (prompt_id, *texts) in enumerate(pairs):
        ids = sorted(r.id for r in datasets.responses(db, prompt_id).values() if r.text in texts)
        selected.append(rounds.SelectedPair(prompt_id, *ids, priority, at_random=False))
    one = rounds.add(db, dataset_id, RoundSettings(model="m", votes=len(pairs)), "m", [])
    rounds.open_for_rating(db, one.id, selected)


def stored_votes(ws, dataset):
    """Each standing vote as (rater, its tiers of texts, best first), oldest first."""
    found = [
        (vote.id, vote.rater, [[thread.responses[id].text for id in tier] for tier in vote.ranking])
        for thread in votes.threads(ws._db, datasets.get(ws._db, dataset).id)
        for vote in thread.votes
    ]
    return [(rater, tiers) for _, rater, tiers in sorted(found)]


def exported(ws, dataset, kind):
    return list(rows_of(ws._db, dataset, kind))


def open_tab(page, label):
    page.get_by_role("tab", name=label, exact=True).click()
    return page.locator(f"#tab-{label.lower()}")


def button(panel, name):
    return panel.get_by_role("button", name=name, exact=True)


def unfold(panel, name):
    """Gradio resets a fold's fields one frame after they first appear. Only a test types so soon."""
    (heading := panel.get_by_role("button", name=name)).click()
    fields = heading.locator("..").locator("input, textarea")
    expect(fields.filter(visible=True).first).to_be_visible()
    for _ in range(2):
        panel.page.evaluate("new Promise(requestAnimationFrame)")


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)


def choose(panel, label, option):
    """Pick from one of Gradio's lists."""
    panel.get_by_label(label, exact=True).click()
    panel.get_by_role("option", name=option, exact=True).click()


def shown(panel):
    """The responses on screen, in order."""
    expect(panel.locator(".desk .answer").first).to_be_visible()
    return panel.locator(".desk .answer .text").all_text_contents()


def press(page, key):
    """Press a key that goes to the server, and wait until the page shows the reply."""
    with page.expect_response("**/gradio_api/run/*"):
        page.keyboard.press(key)
    expect(page.locator(".lab[aria-busy=true]")).to_have_count(0)


class Client(httpx.Client):
    """What the page's scripts send, without the page. With a name, it logs in on entering."""

    def __init__(self, app, name=None):
        super().__init__(base_url=app.url, timeout=120, trust_env=False)
        self._name = name

    def __enter__(self):
        super().__enter__()
        if self._name:
            assert self.post("/", data={"name": self._name, "password": PASSWORD}).status_code == 303
        return self

    def call(self, route, **fields):
        reply = self.post(f"/gradio_api/run/{route}", json={"data": [fields]})
        return reply.raise_for_status().json()["data"][0]

    def events(self):
        """The number of each of this user's Gradio events, by name."""
        return {event["api_name"]: event["id"] for event in self.get("/config").json()["dependencies"]}

    def event(self, name, *data):
        """Run an event through Gradio's queue, and give its last output as text."""
        session = {"session_hash": secrets.token_hex(8)}
        body = {"data": data, "fn_index": self.events()[name], **session}
        self.post("/gradio_api/queue/join", json=body).raise_for_status()
        with self.stream("GET", "/gradio_api/queue/data", params=session) as stream:
            messages = (json.loads(line.removeprefix("data:")) for line in stream.iter_lines() if line)
            return str(next(m["output"] for m in messages if m["msg"] == "process_completed"))

    def order(self, name, /, **changes):
        """Send the Train tab's form to one of its events."""
        return self.event(name, *{**TRAIN_FORM, **changes}.values())

    def train(self, **changes):
        return self.order("train", **changes)
