"""A remedy is data, which the terminal and the browser each word."""

import pickle

import pytest

from lab import LabError, Workspace
from lab.errors import Remedy
from remedies import for_browser


def test_a_terminal_is_given_a_command_and_a_browser_a_tab(tmp_path):
    with pytest.raises(LabError) as refused:
        Workspace(tmp_path).run("absent")
    assert str(refused.value) == 'There is no run "absent". List them with: lab runs'
    assert for_browser(refused.value) == 'There is no run "absent". List them in the dashboard.'


def test_an_action_without_a_button_stays_a_command():
    error = LabError("There are no accounts.", Remedy("Make one", "user", "add NAME"))
    assert for_browser(error) == "There are no accounts. Make one with: lab user add NAME"


def test_quoted_text_that_looks_like_a_command_is_left_alone():
    assert for_browser(LabError('Row 3 says "Try: lab stop it".')) == 'Row 3 says "Try: lab stop it".'


def test_a_remedy_survives_the_way_to_another_process():
    error = LabError("It stopped.", Remedy("Carry on", "resume", "first"))
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), for_browser(copy)) == (str(error), for_browser(error))
