"""From a spreadsheet to a decision and a download in a browser, always by the button that the page offers."""

import json
import re
from dataclasses import replace
from zipfile import ZipFile

import pandas as pd
from playwright.sync_api import expect

import tiny
from chat_server import completion, serving
from clipping import PHONE, clipped
from home_tab import says, take, vote_in_arena
from lab.api.services.registry import Registry
from lab.store import rounds
from rate_app import Client, button, press, shown, wait_until


def import_prompts(page, rows, path):
    pd.DataFrame(rows).to_excel(path, index=False)
    take(page, "Import your prompts")
    data = page.locator("#tab-data")
    expect(data.get_by_text("Bring your prompts")).to_be_visible()
    data.locator("input[type=file]").first.set_input_files(path)
    expect(data.get_by_label("Add it to the dataset")).to_have_value(path.stem)
    button(data, "Import").click()
    button(data, "Continue on Home").click()
    return page.locator("#tab-home")


def vote(page, count):
    take(page, f"Vote on {count} pairs")
    desk = page.locator("#tab-rate")
    for done in range(count):
        expect(desk.locator(".meter")).to_have_text(f"{done} of your {count} this round")
        left, right = shown(desk)
        press(page, "a" if (len(left), left) > (len(right), right) else "b")
    take(page, "See what comes next")


def downloaded(page, label):
    with page.expect_download(timeout=300_000) as download:
        take(page, label)
    with ZipFile(download.value.path()) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def test_two_rounds_a_verdict_and_a_saved_model_with_a_restart_in_the_middle(
    ws, tiny_model, serve, page, tmp_path
):
    Registry(ws).register("model", "tiny", tiny_model)
    app = serve.rate(ws.path)
    page.goto(app.url)
    rows = {"prompt": tiny.PROMPTS[:44], "split": ["train"] * 32 + ["test"] * 12}
    home = import_prompts(page, rows, tmp_path / "support.xlsx")

    expect(home.locator("[aria-current=step]")).to_contain_text("Goal")
    expect(home.locator(".next")).to_contain_text("With 60, winning 70% would be enough.")
    expect(home.get_by_label("Set aside 10 of your 32 train prompts")).to_be_checked()
    home.get_by_label("What do you run today?").select_option("tiny")
    take(page, "Continue")
    card = says(page, "Ready for the first round", ["Start round 1", "Add criteria"])
    expect(card).to_contain_text(re.compile("the lab recommends .*It cannot learn", re.S))
    expect(card).not_to_contain_text(re.compile(r"\d+ (s|min)\b"))
    expect(home.locator(".stages")).to_contain_text("22 train, 22 test")
    expect(home.get_by_label("Model to train")).to_have_value("tiny")
    home.get_by_label("Votes per round").fill("6")
    home.get_by_label("Length limit").fill("8")
    take(page, "Start round 1")
    vote(page, 6)
    taught = 22 - len(ws.dataset("support").rounds()[0]._stored.validation)
    wait_until(lambda: ws._db.value("SELECT count(DISTINCT prompt_id) FROM candidates") == taught)
    headlines = page.evaluate_handle("""() => {
        const seen = new Set(), home = document.querySelector('#tab-home');
        const look = () => seen.add(home.querySelector('h2')?.textContent);
        new MutationObserver(look).observe(home, {childList: true, subtree: true});
        return seen;
    }""")
    take(page, "Train on the 6 votes")

    wait_until(lambda: ws.runs() and ws.runs()[0].status == "running")
    seen = set(headlines.evaluate("seen => [...seen].filter(Boolean)"))
    assert seen - {"Round 1 has its votes"} == {"Round 1 is under way"}
    app.kill()
    app = serve.rate(ws.path, port=app.port)
    page.reload()
    take(page, "Carry on")
    expect(home.locator(".offer.first")).to_contain_text("writing the pairs took", timeout=300_000)
    expect(button(home, "Train with no new votes")).to_have_count(0)
    take(page, "Start round 2")
    vote(page, 6)
    take(page, "Train on the 6 votes")
    says(page, re.compile("Round 2 (is done|failed its checks)"))
    assert [(run.name, run._folder.spec().data.people) for run in ws.runs()] == [
        ("support-round-2", {"me": 12}),
        ("support-round-1", {"me": 6}),
    ]
    # A random model's gain and its checks for harm are chance.
    support = ws.dataset("support").configure(waive="relevance ending repetition probes")
    latest = rounds.every(ws._db, support.id)[-1]
    won = dict.fromkeys(latest.validation, 1.0)
    rounds.set_report(ws._db, latest.id, replace(latest.report, outcomes=won, learned=True))
    expect(home.locator(".sample")).to_have_count(3)
    with Client(app) as admin:
        late = admin.call("home", dataset="support", step="start 2")
        assert "has been taken already" in late["error"] and len(ws.dataset("support").rounds()) == 2

    take(page, "Get the verdict")
    take(page, "Vote in the arena")
    (opened,) = ws.comparisons()
    answers = opened.answers().pivot(index="prompt", columns="model", values="text")
    trained = set(answers["support-round-2"][answers["support-round-2"] != answers["tiny"]])
    vote_in_arena(page, lambda text, _: text in trained)
    button(page, "See what comes next").click()
    expect(says(page, "Ship it")).to_contain_text("Ship support-round-2: it beats tiny")
    take(page, "Save the model")
    assert {"Modelfile", "model.safetensors"} <= downloaded(page, "Download the model").keys()


def imitates_its_examples(request):
    """It apologises, unless it has been shown an answer that does not."""
    *earlier, asked = request["messages"]
    taught = any(turn["role"] == "assistant" and "Gladly" in turn["content"] for turn in earlier)
    return completion(f"{'Gladly' if taught else 'Sorry'}, {request['seed'] % 97}: {asked['content']}")


def test_a_hosted_model_ends_in_a_prompt_after_its_verdict_is_carried_on(ws, serve, page, tmp_path):
    with serving(imitates_its_examples) as server:
        Registry(ws).register("model", "hosted", server.model)
        page.goto(serve.rate(ws.path).url)
        rows = {"prompt": [f"Where is parcel {n}?" for n in range(60)]}
        home = import_prompts(page, rows, tmp_path / "shop.xlsx")
        home.get_by_label("What do you run today?").select_option("hosted")
        home.get_by_label("Guidelines").fill("Never apologise.")
        take(page, "Continue")
        expect(says(page, "Improve the prompt of hosted")).to_contain_text("which is 24 calls")
        data = ws.dataset("shop")
        assert (data.configure().guidelines, data.counts.test_prompts) == ("Never apologise.", 30)
        assert not server.requests

        take(page, "Get answers to edit")
        take(page, "Edit answers")
        assert len(server.requests) == 24
        desk = page.locator("#tab-rate")
        for done in range(12):
            expect(desk.locator(".meter")).to_contain_text(f"{12 - done} left")
            if done < 3:
                button(desk, "Edit A").click()
                desk.locator(".editing textarea").fill(f"Gladly: it comes on day {done}.")
                desk.get_by_role("button", name="Save my version").click()
            else:
                press(page, "x")
        take(page, "See what comes next")
        expect(home.locator(".next")).to_contain_text("You have 3 edits so far.")
        cost = re.compile(r"takes up to (\d+) answers, each a call to hosted")
        expect(home.locator(".offer.first")).to_contain_text(cost)
        most = int(cost.search(home.locator(".offer.first").inner_text())[1])
        take(page, "Find a better prompt")
        says(page, "The prompt is ready for a verdict")
        assert 24 < len(server.requests) <= 24 + most
        expect(home.locator(".found")).to_contain_text("Gladly: it comes on day 0.")

        asked = len(server.requests)
        expect(home.locator(".offer.first")).to_contain_text("up to 316 calls to hosted")
        take(page, "Get the verdict")
        take(page, "Vote in the arena")
        assert len(server.requests) == asked + 316
        assert vote_in_arena(page, lambda text, cast: ("Gladly" in text) == (cast % 4 > 0)) == 30
        expect(page.locator("#tab-arena")).to_contain_text("the verdict needs more test prompts")
        take(page, "See what comes next")
        card = says(page, "No clear winner yet")
        expect(card).to_contain_text(re.compile(r"against hosted, import about \d+ more test prompts"))
        for name, numbers in {"old.csv": range(60), "new.csv": range(60, 90)}.items():
            (tmp_path / name).write_text("\n".join(["prompt", *(f"Where is parcel {n}?" for n in numbers)]))
            with page.expect_file_chooser() as chooser:
                take(page, "Import test prompts")
            chooser.value.set_files(tmp_path / name)
            if name == "old.csv":
                expect(card).to_contain_text("A verdict needs prompts that shop has not had.")
        take(page, "Vote in the arena")
        more = vote_in_arena(page, lambda text, _: "Gladly" in text)
        expect(page.locator("#tab-arena")).to_contain_text("The verdict is clear, so you can stop voting.")
        assert 0 < more < 30 and [one.prompts for one in ws.comparisons()] == [30 + more]
        button(page, "See what comes next").click()
        expect(says(page, "Ship the prompt")).to_contain_text("it beats hosted in people's blind votes")
        take(page, "Save the prompt")
        files = downloaded(page, "Download the prompt")
    system, *examples = json.loads(files["prompt.json"])
    assert (files.keys(), system["content"], len(examples)) == (
        {"prompt.json", "README.md"},
        "Never apologise.",
        6,
    )


def test_a_round_learns_from_criteria_with_no_votes_and_both_apps_report_it(ws, tiny_model, serve, new_page):
    Registry(ws).register("model", "tiny", tiny_model)
    data, page = ws.dataset("ruled", create=True), new_page(**PHONE)
    data.add_prompts(tiny.PROMPTS[:24], split="train")
    page.goto(serve.rate(ws.path).url)
    home = page.locator("#tab-home")
    home.get_by_label("Set aside").uncheck()
    assert clipped(page) == []
    take(page, "Continue")
    says(page, "Ready for the first round", ["Start round 1", "Add criteria"])
    data.configure(criteria=[{"name": "kind", "always": tiny.GOOD}])
    home.get_by_label("Model to train").select_option("tiny")
    home.get_by_label("Length limit").fill("8")
    button(home, "Train with no new votes").click()
    card = says(page, re.compile("Round 1 (is done|failed its checks)"))
    expect(card).to_contain_text(re.compile("on 1 criterion.*before and after: kind", re.S))
    counts, run = data.counts, data.rounds()[0].run
    assert (counts.votes, counts.test_prompts, run.status, clipped(page)) == (0, 0, "finished", [])
    expect(button(home, "Train with no new votes")).to_have_count(0)
    data.configure(guidelines="Be kind.")
    expect(button(home, "Train with no new votes")).to_be_visible()
    page.evaluate("localStorage.clear()")
    page.reload()
    expect(home.get_by_label("Length limit")).to_have_value("8")
    expect(home.get_by_label("Votes per round")).to_have_value("40")

    page.goto(f"{serve.dashboard(ws.path).url}/rounds")
    (kind,) = data.rounds()[0].criteria
    rates = [f"{kind['before']:.0%}", re.compile(f"^{kind['after']:.0%} "), ""]
    expect(page.locator("tr", has=page.get_by_text("kind", exact=True)).locator("td + td")).to_have_text(
        rates
    )
    expect(page.locator(".tile", has_text="Learned from")).to_contain_text("1 criterion")
    assert clipped(page) == []
