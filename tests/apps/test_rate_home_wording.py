"""Home has words for every state that a dataset can be in, and for every step."""

from types import SimpleNamespace as Facts
from typing import get_args

import pytest

from lab import LabError
from lab.api.services.standing import Action, Situation, State, Step
from lab.errors import Remedy
from lab.types import DatasetCounts
from rate_views.widgets import macros

HEADLINES = {
    "no prompts": "Start with your prompts",
    "before the first round": "Ready for the first round",
    "generating": "Round 2 is writing answers",
    "scorer voting": "A scorer votes in round 2",
    "needs votes": "Round 2 needs votes",
    "has its votes": "Round 2 has its votes",
    "waiting for others": "Round 2 is waiting for other raters",
    "labelling": "Round 2 has answers to label",
    "training": "Round 2 is training",
    "trained": "Round 2 has trained",
    "stopped training": "Round 2 stopped while training",
    "between rounds": "Round 2 is done",
    "needs arena votes": "The verdict needs votes",
    "judged": "Do not ship it",
    "saved": "The model is saved",
}


def page(state, failure=None):
    steps = [Step(action, "Votes", 30, "3", count=1) for action in get_args(Action)]
    verdict = Facts(sentences=["It lost."], warnings=[], models=["new", "old"], matchups=[Facts(votes=0)])
    verdict.criteria, verdict.decision = [], Facts(ship="no", reason="It is worse.")
    standing = Facts(dataset=Facts(name="d"), counts=DatasetCounts(1200, 0, 0, 0, 0, 0), trained=[], saved="")
    standing.situation, standing.verdict = Situation(state, steps, failure), verdict
    standing.round, standing.best = Facts(number=2, sentence="So far.", notes=[], wants=[]), Facts(number=1)
    standing.contender = standing.best
    standing.pace = Facts(measured=True)
    return str(macros("home.html").situation(standing.situation, standing, False))


@pytest.mark.parametrize("state", get_args(State))
def test_each_state_has_its_headline(state):
    assert f"<h2>{HEADLINES[state]}</h2>" in page(state)


def test_steps_and_notes_are_worded_from_the_facts():
    for words in ["Start round 3<", "Vote on 1 pair<", "Train on the 1 vote<", "1,200 train, 0 test"]:
        assert words in page("between rounds")
    assert "still that of round 1." in page("between rounds")
    assert "Round 2 did no better than round 1." in page("judged") and "Save it anyway" in page("judged")
    assert "Start it afresh" in page("generating")
    failure = LabError("It was killed.", Remedy("Carry on", "resume", "d-round-2"))
    assert "It was killed. Carry on with its Resume button." in page("stopped training", failure)
