"""The Rounds page, drawn in process, and what a browser shows of rounds that have not helped."""

import re

import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from dashboard_views import rounds as view
from dashboard_views import session
from lab.analysis.curves.figures import gain_figure
from lab.analysis.rounds.history import TrainedRound
from lab.store.rounds import RoundReport
from recorded_runs import add_rounds


@pytest.fixture
def draw(ws, monkeypatch):
    for module in (view, view.taste):
        monkeypatch.setattr(module, "workspace", lambda: ws)
    monkeypatch.setattr(session, "redraw_on_change", lambda *args, **options: None)
    monkeypatch.setattr(
        view.charts, "show", lambda cards, **options: view.show(*(card.title + " chart" for card in cards))
    )

    def page(*, admin=True):
        monkeypatch.setattr(session, "is_admin", lambda: admin)
        app = AppTest.from_string("from dashboard_views import rounds; rounds.page()", default_timeout=120)
        assert not app.run().exception
        return "".join(part.proto.body for part in app.get("html"))

    return page


def test_it_says_when_votes_have_stopped_helping_and_keeps_the_taste_from_raters(ws, draw):
    assert "No rounds yet" in draw() and "Start a round" in draw()
    add_rounds(ws, 24, 23, 24)
    page = draw()
    assert "More votes have stopped helping" in page and "Gain chartHarm chart" in page
    assert "They reward lists." in page and "They reward lists." not in draw(admin=False)


def test_a_deleted_round_loses_its_win_rate_and_one_that_lost_is_not_best_in_its_place(ws, draw):
    add_rounds(ws, 24, 14)
    assert ">best<" in draw() and "75%" in draw()
    ws.run("d-round-1").delete()
    page = draw()
    assert ">deleted<" in page and ">best<" not in page and "75%" not in page and "44%" in page
    assert "The starting model is still the best" in page


def test_a_round_that_lost_to_the_starting_model_is_not_put_up_for_a_verdict(ws, serve, page):
    data = ws.dataset("d", create=True)
    data.add_prompts(["One", "Two"], split="train")
    data.add_prompts(["Three"], split="test")
    add_rounds(ws, 24, 16, 14)
    ws.run("d-round-1").delete()
    for url in (f"{serve.dashboard(ws.path).url}/rounds", serve.rate(ws.path).url):
        page.goto(url)
        expect(page.get_by_text("The starting model is still the best")).to_be_visible(timeout=120_000)
        expect(page.locator("table .pill").filter(has_text=re.compile("best|deleted"))).to_have_text(
            ["deleted"]
        )
    expect(page.get_by_role("button", name="Start round 4")).to_be_visible()
    expect(page.get_by_role("button", name="Get the verdict")).to_have_count(0)


def test_the_chart_counts_rounds_once_one_adds_no_votes():
    def axis(*votes):
        trained = [
            TrainedRound(n, "", RoundReport(v, 1, [], "", "j", {0: 1})) for n, v in enumerate(votes, 1)
        ]
        figure = gain_figure(trained, "blue")
        return figure.layout.xaxis.title.text, list(figure.data[0].x)

    assert axis(40, 80) == ("Votes spent", [0, 40, 80])
    assert axis(0, 40) == axis(40, 40) == ("Round", [0, 1, 2])
