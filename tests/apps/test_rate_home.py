"""From a spreadsheet to a saved model in a browser, always by the button that the page offers."""

import re
from dataclasses import replace
from zipfile import ZipFile

import pandas as pd
from playwright.sync_api import expect

import tiny
from clipping import PHONE, clipped
from lab.api.services.registry import Registry
from lab.judge_summary import JudgeSummary
from lab.store import rounds
from rate_app import Client, add_dataset, button, open_tab, press, shown, unfold, wait_until
from recorded_runs import add_rounds


def take(page, label):
    """Press the one highlighted button on screen."""
    offered = page.locator(".lab .primary:visible")
    expect(offered).to_have_text(label, timeout=300_000)
    offered.click()


def vote(page, count):
    take(page, f"Vote on {count} pairs")
    desk = page.locator("#tab-rate")
    for done in range(count):
        expect(desk.locator(".meter")).to_have_text(f"{done} of your {count} this round")
        left, right = shown(desk)
        press(page, "a" if len(left) > len(right) else "b")
    take(page, "See what comes next")


def test_two_rounds_a_verdict_and_a_saved_model_with_a_restart_in_the_middle(
    ws, tiny_model, serve, page, tmp_path
):
    Registry(ws).register("model", "tiny", tiny_model)
    rows = {"prompt": tiny.PROMPTS[:44], "split": ["train"] * 24 + ["test"] * 20}
    pd.DataFrame(rows).to_excel(tmp_path / "support.xlsx", index=False)
    app = serve.rate(ws.path)
    page.goto(app.url)
    take(page, "Import prompts")
    data, home = page.locator("#tab-data"), page.locator("#tab-home")
    expect(data.get_by_text("Bring your prompts")).to_be_visible()
    data.locator("input[type=file]").first.set_input_files(tmp_path / "support.xlsx")
    expect(data.get_by_label("Add it to the dataset")).to_have_value("support")
    button(data, "Import").click()
    button(data, "Start a round").click()

    expect(home.locator("[aria-current=step]")).to_contain_text("Answers")
    expect(home.locator(".next")).to_contain_text(re.compile(r"About \d+ (s|min)"))
    expect(home.get_by_label("Model to improve")).to_have_value("tiny")
    home.get_by_label("Votes per round").fill("6")
    unfold(home, "More for the next round")
    home.get_by_label("Length limit").fill("8")
    take(page, "Start round 1")
    vote(page, 6)
    take(page, "Train on the 6 votes")

    wait_until(lambda: ws.runs() and ws.runs()[0].status == "running")
    app.kill()
    app = serve.rate(ws.path, port=app.port)
    page.reload()
    take(page, "Carry on")
    take(page, "Start round 2")
    vote(page, 6)
    take(page, "Train on the 6 votes")
    expect(home.get_by_text("Round 2 is done")).to_be_visible(timeout=300_000)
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
        late = admin.event("take_step", "me", "start 2", "support", "tiny", 6, None, False, [], None)
        assert "has been taken already" in late and len(ws.dataset("support").rounds()) == 2

    take(page, "Get the verdict")
    take(page, "Vote in the arena")
    (opened,) = ws.comparisons()
    answers = opened.answers().pivot(index="prompt", columns="model", values="text")
    trained = answers["support-round-2"][answers["support-round-2"] != answers["tiny"]]
    for _ in trained:
        press(page, "a" if shown(page.locator("#tab-arena"))[0] in set(trained) else "b")
    take(page, "See what comes next")
    expect(home.locator(".next")).to_contain_text("Ship support-round-2: it beats tiny")
    take(page, "Save the model")
    with page.expect_download(timeout=300_000) as download:
        take(page, "Download the model")
    with ZipFile(download.value.path()) as archive:
        assert {"Modelfile", "model.safetensors"} <= {name.partition("/")[2] for name in archive.namelist()}


def test_a_round_learns_from_criteria_with_no_votes_and_both_apps_report_it(ws, tiny_model, serve, new_page):
    Registry(ws).register("model", "tiny", tiny_model)
    data, page = ws.dataset("ruled", create=True), new_page(**PHONE)
    data.add_prompts(tiny.PROMPTS[:24], split="train")
    page.goto(serve.rate(ws.path).url)
    home = page.locator("#tab-home")
    expect(home.locator(".next button")).to_have_text(["Start round 1", "Add criteria"])
    data.configure(criteria=[{"name": "kind", "always": tiny.GOOD}])
    expect(home.get_by_label("Model to improve")).to_have_value("tiny")
    unfold(home, "More for the next round")
    home.get_by_label("Length limit").fill("8")
    button(home, "Train with no new votes").click()
    expect(home.get_by_text("Round 1 is done")).to_be_visible(timeout=300_000)
    expect(home.locator(".next")).to_contain_text(re.compile("on 1 criterion.*before and after: kind", re.S))
    assert (data.counts.votes, data.rounds()[0].run.status, clipped(page)) == (0, "finished", [])
    page.reload()
    unfold(home, "More for the next round")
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


def test_what_a_round_asks_for_comes_first_and_a_verdict_can_test_a_doubtful_run(ws, serve, page):
    add_dataset(ws, "d", 2)
    ws.dataset("d").add_prompts(["Unseen"], split="test")
    add_rounds(ws, 18)
    (one,) = rounds.every(ws._db, ws.dataset("d").configure().id)
    judge = JudgeSummary(20, 0, 0, both_bad=0.5, accuracy=None, chance=0.4, learned=[], shares={})
    rounds.set_lesson(ws._db, one.id, rounds.Lesson("sft", judge, False, 100, "basis"))
    rounds.set_report(ws._db, one.id, replace(one.report, learned=False))
    page.goto(serve.rate(ws.path).url)
    offered = page.locator("#tab-home .next button")
    expect(offered).to_have_text(["Edit answers", "Get the verdict", "Start round 2", "Add criteria"])
    expect(page.locator("#tab-home .next")).to_contain_text("Many votes were “both bad”")
    assert clipped(page) == []
    take(page, "Edit answers")
    expect(button(page, "Edit A")).to_be_visible()
    button(open_tab(page, "Home"), "Add criteria").click()
    expect(button(page, "Add a criterion")).to_be_visible()
