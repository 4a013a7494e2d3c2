"""The Data page's Taste tab, drawn in process."""

import pytest
from streamlit.testing.v1 import AppTest

from dashboard_views import data, session, taste
from planted_votes import store, threads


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
