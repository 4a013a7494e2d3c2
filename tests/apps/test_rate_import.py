"""The Data tab's options for reading a file."""

import re

from playwright.sync_api import expect

from rate_app import button, exported


def test_an_unclear_winner_is_settled_in_the_form_and_its_reading_is_shown(ws, serve, page, tmp_path):
    page.goto(f"{serve.rate(ws.path).url}/?tab=data")
    data = page.locator("#tab-data")
    (tmp_path / "coded.csv").write_text("prompt,a,b,winner\nTea?,Yes,No,0\nMilk?,No,Yes,1\n")
    expect(data.get_by_text("Bring your prompts")).to_be_visible()
    data.locator("input[type=file]").first.set_input_files(tmp_path / "coded.csv")
    expect(data.get_by_role("alert")).to_contain_text(
        '“a=0,b=1,tie=2” under Winner codes (in row 2, "Yes" beats'
    )
    data.get_by_role("button", name="How to read it").click()
    data.get_by_placeholder("production").fill("april")
    data.get_by_label("Winner codes").fill("a=0,b=1")
    reading = data.get_by_text('first won 1, second won 1. In row 2, "0" means that "Yes" beats "No"')
    expect(reading).to_be_visible()
    button(data, "Import").click()
    expect(data.get_by_text(re.compile(r"This is import \d+"))).to_be_visible()
    expect(data.get_by_label("Winner codes")).to_have_value("")
    expect(reading).to_have_count(1)
    assert [row["chosen"][0]["content"] for row in exported(ws, "coded", "pairs")] == ["Yes", "Yes"]
    assert exported(ws, "coded", "votes")[0]["responses"][0]["source"] == "april"
