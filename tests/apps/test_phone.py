"""Both apps on a screen that is 390 pixels wide."""

import pytest
from playwright.sync_api import expect

import lab
import planted_votes
from clipping import PHONE, clipped
from lab.runs.records import DataSummary, Rollout, Sample
from lab.types import user_turn
from lab.workflows.evaluate import evaluate
from rate_app import add_dataset, open_tab
from recorded_runs import add_rounds, log, make_checks, make_comparison, make_run, record_strengths

RUN = "support-answers-tuned-on-april-votes"
# Each page of the dashboard, with something that is drawn last.
DASHBOARD = {
    "": "tbody tr",
    f"run?name={RUN}": ".chart .xtick",
    f"run?name={RUN}&tab=Rollouts": ".token",
    f"run?name={RUN}&tab=Samples": ".exchange",
    f"run?name={RUN}&tab=Strength": ".chart .xtick",
    f"run?name={RUN}&tab=Settings": ".even",
    "rounds": ".chart .xtick",
    f"overlay?runs={RUN}&runs=d-round-1": "text=Settings that differ",
    "verdicts": "text=Against each rival >> visible=false",
    "verdicts?name=three": ".exchange",
    "rewards": ".exchange",
    "data?dataset=d": "text=Who agrees with whom",
    "data?dataset=d&tab=Taste": ".even",
    "data?dataset=d&tab=Prompts": ".exchange >> visible=true",
    f"lineage?name={RUN}": ".edges",
}
RATING_APP = {
    "Home": ".next",
    "Data": ".entry",
    "Criteria": ".criterion progress",
    "Generate": "text=Fill the dataset",
    "Rate": ".desk .answer",
    "Train": ".run",
    "Compare": "text=Score a text",
    "Arena": ".desk .answer",
}


@pytest.fixture(scope="module")
def ws(tmp_path_factory):
    ws = lab.Workspace(tmp_path_factory.mktemp("workspace"))
    raters = {"annabel": {"tone": 1}, "bo": {"tone": 1}}
    planted_votes.store(ws, "d", planted_votes.threads(0, 40, raters, wrong=0.1))
    planted_votes.store(ws, "d", planted_votes.threads(1, 10, raters, wrong=0.3), split="test")
    add_dataset(ws, "d", 2)
    add_rounds(ws, 20, 24)
    ws.dataset("d").configure(criteria=[{"name": "no gloom", "never": ["awful", "sad"], "must": 0.95}])
    data = DataSummary("5eed5eed5eed5eed", "pairs", 1200, 80, 1280, people={"annabel": 1000, "bo": 280})
    run = make_run(ws.path, RUN, "ppo", dataset="d", data=data, config={"strength": "auto", "seed": 7})
    log(run, {step: {"reward": step / 40, "kl": step / 9} for step in range(1, 41)})
    run.samples.append(Sample(step, user_turn("Say it"), "Word " * 40, True) for step in (0, 40))
    run.rollouts.append(Rollout(40, user_turn("Go"), "ok", True, n, ["ok"], [0.1], [n]) for n in (-1, 1))
    record_strengths(run, 0.5, [(0, 0.5, 0.6), (0.5, 0.8, 0.59), (1, 0.95, 0.4)])
    make_comparison(ws._db, "three", [RUN, "middle", "last"], "kindness", checks=make_checks(0.4)[2])
    make_comparison(ws._db, "arena", [RUN, "middle"])
    evaluate(ws._db, "longer", "d")
    return ws


@pytest.fixture(scope="module")
def dashboard(ws, shared_serve):
    return shared_serve.dashboard(ws.path)


@pytest.fixture
def page(new_page):
    return new_page(**PHONE)


def test_text_that_is_cut_or_must_be_scrolled_to_is_found(page):
    wide = "<p style='width: 600px; text-align: right'>{}</p>"
    page.set_content(f"""<meta name=viewport content="width=device-width"><p>Fits</p>
        <div style="overflow: auto">{wide.format("Scrolls")}</div>{wide.format("Sticks out")}
        <p style="width: 20px; overflow: hidden; white-space: nowrap">Is cut short</p>""")
    assert clipped(page) == ["Scrolls", "Sticks out", "Is cut short"]


def test_no_page_of_the_dashboard_is_clipped(dashboard, page):
    found = {}
    for address, last in DASHBOARD.items():
        page.goto(f"{dashboard.url}/{address}")
        expect(page.locator(last).first).to_be_attached()
        expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
        found[address] = clipped(page)
    assert found == {address: [] for address in DASHBOARD}


def test_no_tab_of_the_rating_app_is_clipped(ws, serve, page):
    page.goto(f"{serve.rate(ws.path).url}/?dataset=d&tab=home")
    expect(page.locator("header.top")).to_be_visible()
    found = {}
    for name, last in RATING_APP.items():
        expect(open_tab(page, name).locator(last).first).to_be_visible()
        if name == "Data":
            expect(page.get_by_text("Bring your prompts")).to_be_visible()
        found[name] = clipped(page)
    assert found == {name: [] for name in RATING_APP}


def test_a_failed_check_and_a_tooltip_are_on_the_screen(dashboard, page):
    page.goto(f"{dashboard.url}/verdicts?name=three")
    failed = page.locator("td .pill", has_text="Failed")
    failed.evaluate("pill => pill.closest('tr').scrollIntoView()")
    expect(failed).to_be_in_viewport(ratio=1)
    term = page.locator(".tile .explained", has_text="At equal length").first
    term.tap()
    tip = term.evaluate("""term => {
        const { position, left, right } = getComputedStyle(term, "::after");
        return [position, parseFloat(left) >= 0, parseFloat(right) >= 0];
    }""")
    assert tip == ["fixed", True, True]


def test_a_swipe_on_a_chart_scrolls_and_no_toolbar_covers_it(dashboard, page):
    page.goto(f"{dashboard.url}/run?name={RUN}")
    area = page.locator(".chart .nsewdrag").first
    area.evaluate("area => area.scrollIntoView({ block: 'center' })")
    before = area.bounding_box()
    x, y = before["x"] + before["width"] / 2, before["y"] + 10
    touch = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
        point = {"x": x + 4 * step, "y": y + 15 * step}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(
        f"area => area.getBoundingClientRect().y > {before['y'] + 50}", arg=area.element_handle()
    )
    assert "zoom=" not in page.url
    expect(page.locator(".modebar-btn")).to_have_count(0)


def test_the_menu_closes_on_a_choice_and_lineage_is_a_readable_list(dashboard, page):
    page.goto(dashboard.url)
    page.get_by_test_id("stExpandSidebarButton").tap()
    page.get_by_test_id("stSidebarNavLink").filter(has_text="Lineage").tap()
    expect(page.get_by_test_id("stSidebar")).to_have_attribute("data-collapsed", "true")
    expect(page.locator(".edges li").first).to_have_text("annabel → d 1000 votes")
    expect(page.locator(".edges li").first).to_be_visible()
    expect(page.locator(".st-key-graph")).to_be_hidden()
