"""A run that failed the checks for harm at every strength says so wherever the browser uses it."""

from dataclasses import replace

from playwright.sync_api import expect

from rate_app import button, choose, open_tab


def test_generate_chat_and_the_dashboard_say_that_a_run_has_no_safe_strength(train, ws, serve, page):
    folder = train("dpo", name="harmful", max_steps=1, strength="auto").wait()._folder
    validation, tried = folder.validation(), folder.strength_trials()
    failed = [replace(check, passed=False) for check in validation.checks]
    folder.record_validation(replace(validation, checks=failed))
    trials = [replace(trial, checks=failed) if trial.strength else trial for trial in tried.trials]
    folder.record_strength(folder.strength(), replace(tried, trials=trials))
    train("sft", name="other", max_steps=1)

    page.goto(f"{serve.rate(ws.path).url}/?dataset=taste&tab=generate")
    generate = page.locator("#tab-generate")
    expect(generate.get_by_label("Dataset", exact=True)).to_have_value("taste")
    choose(generate, "Model", "harmful")
    generate.get_by_label("Prompt", exact=True).fill("Describe fog")
    button(generate, "Generate").click()
    expect(generate.get_by_text("harmful has no safe strength")).to_be_visible(timeout=300_000)

    compare = open_tab(page, "Compare")
    choose(compare, "Model", "other")
    expect(compare.get_by_role("option")).to_have_count(0)
    choose(compare, "Against", "harmful")
    compare.get_by_placeholder("Type a message").fill("Describe fog")
    button(compare, "Send").click()
    expect(compare.get_by_text("harmful has no safe strength")).to_be_visible(timeout=300_000)

    page.goto(f"{serve.dashboard(ws.path).url}/run?name=harmful&tab=Strength")
    expect(page.locator("table .pill.bad", has_text="kept, not safe")).to_be_visible()
