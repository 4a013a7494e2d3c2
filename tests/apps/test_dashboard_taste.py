"""What the dashboard shows of the judge: drawn in process, and in a browser as votes come in."""

import re
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from clipping import PHONE, clipped
from dashboard_views import data, session, taste
from planted_votes import store, threads
from rate_app import open_round


@pytest.fixture
def drawn(ws, monkeypatch):
    for view in (data, taste):
        monkeypatch.setattr(view, "workspace", lambda: ws)
    monkeypatch.setattr(session, "redraw_on_change", lambda *args, **options: None)

    def draw(dataset, *, admin=True):
        monkeypatch.setattr(session, "is_admin", lambda: admin)
        app = AppTest.from_string("from dashboard_views import data; data.page()", default_timeout=120)
        app.query_params.update(dataset=dataset, tab="Taste")
        assert not app.run().exception
        return "".join(part.proto.body for part in app.get("html"))

    return draw


def test_only_admins_see_the_taste_and_the_votes_at_odds_with_it(ws, drawn):
    store(ws, "kind", threads(0, 100, {"<b>": {"tone": 1}, "bo": {"tone": 1}}, wrong=0.1))
    page = drawn("kind")
    assert "votes reward a positive tone" in page and "Worth a second look" in page
    assert "&lt;b&gt; (100 pairs): a positive tone" in page
    assert "lovely" in page and "lovely" not in drawn("kind", admin=False)


def test_with_too_few_votes_it_offers_to_rate(ws, drawn):
    store(ws, "begun", threads(0, 3, {"ann": {}}))
    page = drawn("begun")
    assert "there are 3 on 3" in page and "Go to rating" in page


def test_the_judge_and_the_criteria_follow_the_votes_with_no_model_loaded(ws, serve, new_page):
    made = list(threads(0, 100, {"ann": {"tone": 1}}, wrong=0.1))
    dataset = store(ws, "live", made[:3])
    open_round(ws, "live")
    app, page = serve.dashboard(ws.path, env={"LAB_ENCODER": ""}), new_page(**PHONE)
    page.goto(f"{app.url}/rounds")
    expect(page.get_by_text("has too few votes")).to_be_visible()

    dataset.configure(criteria=[{"name": "brief", "max_words": 500}])
    answers = page.locator("tr", has_text="brief").locator("td + td")
    expect(answers).to_have_text([re.compile("^100%"), "6", ""])
    expect(page.locator(".tile", has_text="Better than chance")).to_contain_text("Not yet")
    expect(page.get_by_role("link", name="Go to rating")).to_have_attribute(
        "href", re.compile("dataset=live")
    )

    store(ws, "live", made[3:])
    expect(page.locator(".tile", has_text="Better than chance")).to_contain_text("Yes")
    expect(page.locator("tr", has_text="a positive tone")).to_contain_text("over 99%")
    expect(answers).to_have_text([re.compile("^100%"), "200", ""])
    assert clipped(page) == []
    page.get_by_role("link", name="See more").click()
    expect(page.locator(".verdict")).to_contain_text("a positive tone")
    expect(page.get_by_text("Worth a second look")).to_be_visible()
    assert clipped(page) == []
    libraries = [Path(part.path).name for part in psutil.Process(app.process.pid).memory_maps()]
    assert any("multiarray" in name for name in libraries)
    assert not any("torch" in name for name in libraries)
