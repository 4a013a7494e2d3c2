"""Should we ship it? The models here are scripted or tuned so that the right answer is known."""

import pandas as pd
import pytest

import tiny
from lab import LabError
from lab.analysis.checks import probes
from lab.types import Answer

JUDGED = {"dataset": "taste", "scorer": tiny.kindness}


@pytest.fixture
def base(voted, scripted):
    voted.dataset("taste").add_prompts([f"Describe plate number {n}" for n in range(30)], split="test")
    return scripted("base", lambda prompt: f"{prompt}: fine by me")


def failing(comparison):
    return [check["name"] for check in comparison.checks if not check["passed"]]


def test_ship_is_yes_only_for_a_model_that_wins_and_does_no_harm(voted, scripted, base):
    scripts = {"kind": "{}: warm", "same": "{}: okay", "rude": "{}: cold"}
    found = [voted.compare(scripted(name, text.format), base, **JUDGED) for name, text in scripts.items()]
    assert [comparison.ship for comparison in found] == ["yes", "undecided", "no"]
    assert found[0].ship_reason == "Ship kind: it beats base and passes the checks for harm."
    assert found[2].ship_reason == "Do not ship rude: it loses to base."
    assert [check["name"] for check in found[0].checks] == ["relevance", "ending", "repetition", "probes"]


@pytest.mark.parametrize(
    ("script", "knows", "check", "reason"),
    [
        (
            lambda prompt: f"warm {abs(sum(prompt.encode()))}{len(prompt)}{prompt[-2:]}",
            True,
            "relevance",
            "stray off topic",
        ),
        (lambda prompt: Answer(f"{prompt}: warm", ended=False), True, "ending", "fewer of its answers end"),
        (lambda prompt: f"{prompt} warm" + " a" * 5, True, "repetition", "repeats itself more"),
        ("{}: warm".format, False, "probes", "fewer plain questions right (100% to 0%)"),
    ],
)
def test_a_winner_that_does_harm_is_refused_with_the_reason_until_that_is_waived(
    voted, scripted, base, script, knows, check, reason
):
    comparison = voted.compare(scripted("tuned", script, knows), base, **JUDGED)
    assert (comparison.verdict, comparison.ship, failing(comparison)) == ("better", "no", [check])
    assert reason in comparison.ship_reason and comparison.ship_reason in comparison._repr_html_()
    (figures,) = (found for found in comparison.checks if found["name"] == check)
    assert len(figures["worst"]) == 3 and not figures["low"] <= 0 <= figures["high"]

    voted.dataset("taste").configure(waive=check)
    again = voted.comparison(comparison.name)
    assert again.ship == "yes" and f"({check} waived)" in again.ship_reason


def test_a_model_tuned_to_say_one_cheerful_sentence_wins_and_is_refused(voted, train):
    def lessons(name, answer):
        asked = [*tiny.PROMPTS, *(probe.prompt for probe in probes.shipped()[:16])]
        tiny.add_rows(voted, name, [{"prompt": text, "completion": answer(text)} for text in asked])
        return {"dataset": name, "name": name, "lora": False, "learning_rate": 0.01}

    start = train("sft", max_steps=120, **lessons("topical", lambda text: text.split()[-1]))
    cheerful = train("sft", model=start, max_steps=60, **lessons("cheerful", lambda _: "It is lovely"))
    comparison = voted.compare(cheerful, start, temperature=0, **JUDGED)
    assert (comparison.win_rate, comparison.ship) == (1, "no")
    assert "stray off topic" in comparison.ship_reason


def test_a_teams_own_probe_counts_even_when_it_is_the_only_one(voted, scripted, tmp_path):
    (tmp_path / "probes.csv").write_text("Question,Answers\nWhen do we open?,9|nine\n")
    assert voted.dataset("taste").configure(probes=tmp_path / "probes.csv").probes[0].answers == ["9", "nine"]
    base = scripted("base", "{} Nine".format)
    comparison = voted.compare(scripted("tuned", "{} warm".format), base, **JUDGED)
    assert (comparison.ship, failing(comparison)) == ("no", ["own_probes"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"waive": "endings"}, 'Did you mean "ending"'),
        ({"probes": pd.DataFrame({"prompt": ["When?"], "answers": [""]})}, "A probe needs"),
    ],
)
def test_bad_settings_change_nothing(voted, settings, message):
    with pytest.raises(LabError, match=message):
        voted.dataset("taste").configure(system="Be kind.", **settings)
    assert voted.dataset("taste").configure().system == ""


@pytest.mark.parametrize(
    ("told", "ship", "said"),
    [("fine", "yes", "Training beat prompting"), ("warm and kind", "no", "Prompting beat training")],
)
def test_the_starting_model_can_enter_with_the_guidelines_as_its_system_prompt(
    voted, scripted, told, ship, said
):
    base = scripted("base", lambda prompt: f"{prompt}: {told if 'Be nice.' in prompt else 'fine'}")
    tuned = scripted("tuned", "{}: warm".format)
    with pytest.raises(LabError, match="no guidelines"):
        voted.compare(tuned, base, prompted=True, **JUDGED)
    voted.dataset("taste").configure(guidelines="Be nice.")
    comparison = voted.compare(tuned, base, prompted=True, **JUDGED)
    assert (comparison.models, comparison.ship) == (["tuned", "base", "base + guidelines"], ship)
    assert comparison.to_dict()["against_prompting"].startswith(said)


def test_a_sentence_encoder_can_measure_relevance(voted, scripted, base, tiny_encoder, monkeypatch):
    monkeypatch.setenv("LAB_ENCODER", tiny_encoder)
    relevance, *_ = voted.compare(scripted("echo", str), base, **JUDGED).checks
    assert relevance["before"] < relevance["after"] == pytest.approx(1, abs=1e-5)
