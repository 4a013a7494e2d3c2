"""lab doctor in the browser."""

import pytest
from playwright.sync_api import expect

from rate_app import button, open_tab


@pytest.mark.slow
def test_an_admin_stops_a_check_and_then_runs_one_to_its_end(ws, serve, page):
    page.goto(serve.rate(ws.path).url)
    tab = open_tab(page, "Train")
    button(tab, "Check this machine").click()
    button(tab, "Stop").click()
    expect(tab.get_by_text("Stopped.", exact=True)).to_be_visible()
    button(tab, "Check this machine").click()
    expect(tab.get_by_text("Every stage works on this machine.")).to_be_visible(timeout=300_000)
    expect(tab.get_by_text("grpo: passed")).to_contain_text("Models run on: cpu, in float32")
