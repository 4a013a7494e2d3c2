"""What a round's run is taught: the learned judge's labels on fresh samples."""

import random
import re
from contextlib import nullcontext
from statistics import fmean

import pytest

import lab
import tiny
from api.test_rounds import QUICK, data, frozen, vote_for_longer  # noqa: F401
from chat_server import completion, serving
from lab.analysis.lineage.graph import teachers
from lab.api.services.home import Home
from lab.api.services.standing import Standing
from lab.data import snapshot
from lab.progress import Stopped, watching
from lab.rating.questions import HelperAgreement, Trial
from lab.scoring.wording import words
from lab.store import datasets, rounds
from lab.train import memory
from lab.types import Answer, as_text, no_progress, user_turn
from lab.workflows import answering
from lab.workflows.round import candidates, steps
from lab.workflows.round.writers import Writers
from rate_app import stored_votes
from tool_talk import asking, call, calling, logged, result

SAYS_APP = {"name": "next step", "always": ["open the app"]}


def test_the_judge_labels_every_train_prompt_and_casts_no_vote(ws, data, tiny_model):  # noqa: F811
    asked = []

    def longer(completions):
        asked.extend(completions)
        return list(map(len, completions))

    done = data.round(tiny_model, votes=6, scorer=longer, **QUICK)
    rows, held = frozen(done.run).train, set(done.answers()["prompt"])
    judged = {as_text(row.prompt) for row in rows if row.scores}
    assert len(judged) > 25 and judged <= set(tiny.PROMPTS[:40]) - held
    assert (done.method, len(stored_votes(ws, "d")), data.counts.responses) == ("dpo", 6, 12)
    assert set(asked) <= {*data.responses()["text"], *done.answers()["before"], *done.answers()["after"]}
    assert not rounds.candidates(ws._db, done._stored.id)
    assert done.run._folder.strength_trials().gain_title == "Win rate by the learned judge"


def test_samples_from_while_people_voted_are_not_written_again(ws, data, tiny_model, monkeypatch):  # noqa: F811
    one = data.round(tiny_model, votes=6, **QUICK)
    steps.work_ahead(ws._db, one._stored)
    assert (data.counts.responses, data.rounds()[0].state) == (12, "rating")
    vote_for_longer(data, one.pairs())
    monkeypatch.setattr(answering, "answer", lambda *_: pytest.fail("It wrote more."))
    assert sum(bool(row.scores) for row in frozen(data.round().run).train) > 25


@pytest.mark.parametrize("change", [{"system": "Be kind"}, {"guidelines": "Be kind"}])
def test_samples_are_written_again_only_under_another_system_prompt(ws, data, tiny_model, change):  # noqa: F811
    one = data.round(tiny_model, votes=6, **QUICK)._stored
    before = Writers(ws._db, datasets.get(ws._db, "d"), one)
    data.configure(**change)
    assert bool(before.written()) == ("system" not in change)
    prompt = datasets.prompt(ws._db, one.validation[0])
    with pytest.raises(lab.LabError, match="was changed while") if "system" in change else nullcontext():
        before.write(before.start, [prompt], 2, no_progress, ahead=True)
    assert prompt.id not in before.written()
    after = Writers(ws._db, datasets.get(ws._db, "d"), one)
    after.take_up(after.start)
    assert len(after.written()[prompt.id]) == (0 if "system" in change else 2)


def test_a_round_whose_system_prompt_changes_as_it_writes_can_carry_on(data, tiny_model):  # noqa: F811
    def change(what, done, total):
        if what == "Generating tokens":
            data.configure(system="Be kind")

    with pytest.raises(lab.LabError, match="was changed while"):
        data.round(tiny_model, votes=6, progress=change, **QUICK)
    assert len(data.round().pairs()) == 6


def test_a_helper_that_is_down_loses_no_vote_and_is_credited_once_dropped(ws, data, tiny_model):  # noqa: F811
    replies = [completion("Open the app.")]
    with serving(lambda request: replies[0]) as server:
        data.configure(helper=f"{server.address}?model=big")
        vote_for_longer(data, data.round(tiny_model, votes=6, **QUICK).pairs())
        replies[0] = 401, "The key has expired."
        with pytest.raises(lab.LabError):
            data.round()
    data.configure(helper="")
    done = data.round()
    assert done.votes == 6 and "by another model" in teachers(done.run._folder.spec())


def test_a_round_that_is_cancelled_stops_the_work_ahead_and_keeps_none_of_it(ws, data, tiny_model):  # noqa: F811
    def cancel(what, done, total):
        if done and rounds.is_being_rated(ws._db, one.id):
            data.round(cancel=True, progress=no_progress)

    one = data.round(tiny_model, votes=6, **QUICK)._stored
    with pytest.raises(Stopped), watching(cancel):
        steps.work_ahead(ws._db, one)
    rounds.add_candidate(ws._db, one.id, one.validation[0], "late", 0, Answer("Too late."))
    assert not ws._db.value("SELECT count(*) FROM candidates")


def test_with_no_votes_it_learns_from_criteria_and_reports_them(data, tiny_model):  # noqa: F811
    data.configure(criteria=[{"name": "one word", "max_words": 1}])
    done = data.round(tiny_model, votes=0, **QUICK)
    pairs = [(g.answers[p.chosen], g.answers[p.rejected]) for g in frozen(done.run).train for p in g.pairs]
    assert len(pairs) > 5 and all(len(words(won.text)) <= 1 for won, lost in pairs)
    (said,) = done.to_dict()["criteria"]
    assert said["low"] <= said["after"] <= said["high"] and "one word" in done.notes[1]
    assert "on 1 criterion" in done.sentence and "judged by the learned judge" in done.sentence
    assert len(data.round().pairs()) == 40


def test_it_learns_from_a_question_alone(data, tiny_model, monkeypatch):  # noqa: F811
    def reply(question):
        answer = re.search(r"<answer>\n(.*)\n</answer>", question, re.DOTALL)
        return f"Verdict: {'Yes' if answer and 'e' in answer[1] else 'No'}"

    monkeypatch.setattr(Trial, "agreement", lambda trial: HelperAgreement(True, "It agrees."))
    with serving() as server:
        server.reply = reply
        data.configure(criteria=[{"name": "e", "ask": "Has it an e?"}], helper=server.model)
        done = data.round(tiny_model, votes=0, beta=0.1, **QUICK)
    pairs = [(g.answers[p.chosen], g.answers[p.rejected]) for g in frozen(done.run).train for p in g.pairs]
    assert (
        len(pairs) > 5
        and fmean("e" in won.text for won, _ in pairs) > fmean("e" in lost.text for _, lost in pairs) + 0.3
    )
    assert "on 1 criterion" in done.sentence and done.to_dict()["win_rate"] is None


def test_what_the_model_cannot_write_is_shown_to_it_by_a_helper(data, tiny_model):  # noqa: F811
    def reply(request):
        return completion(f"{request['messages'][-1]['content']}? Open the app.")

    with serving(reply) as server:
        data.configure(criteria=[SAYS_APP], helper=f"{server.address}?model=big")
        done = data.round(tiny_model, votes=0, **QUICK)
    rows = snapshot.read(done.run._folder, "examples").train
    assert (done.to_dict()["method"], done.run.stage, len({as_text(row.prompt) for row in rows})) == (
        "sft",
        "sft",
        30,
    )
    assert all(row.answer.text.endswith("Open the app.") for row in rows) and done.run.config["anchor"] > 0
    assert "by another model" in teachers(done.run._folder.spec())


def test_a_prompt_with_an_example_is_not_held_out_while_others_could_be(ws, data):  # noqa: F811
    held = candidates.validation_prompts(ws._db, data._info, [])
    asked = [as_text(datasets.prompt(ws._db, id).messages) for id in held]
    tiny.add_rows(ws, "d", [{"prompt": prompt, "response": "Open the app."} for prompt in asked])
    others = candidates.validation_prompts(ws._db, data._info, [])
    assert len(others) == len(held) and not set(others) & set(held)
    assert set(candidates.validation_prompts(ws._db, data._info, held)) == set(held)


def test_edits_are_examples_and_are_taught_but_never_those_of_held_out_prompts(
    ws,
    data,  # noqa: F811
    tiny_model,
):
    edits = [{"prompt": prompt, "response": f"Open the app {n}."} for n, prompt in enumerate(tiny.PROMPTS)]
    tiny.add_rows(ws, "d", edits)
    done = data.round(tiny_model, votes=0, **QUICK)
    taught = {as_text(row.prompt) for row in snapshot.read(done.run._folder, "examples").train}
    assert done.method == "sft" and taught == set(tiny.PROMPTS[:40]) - set(done.answers()["prompt"])
    assert data.round(votes=0, label_smoothing=0.1).method == "dpo"


def test_nothing_is_written_ahead_where_edits_will_be_taught(ws, data, tiny_model):  # noqa: F811
    data.round(tiny_model, votes=6, **QUICK)
    assert Home(ws).work_ahead(Standing(ws, "d"))
    tiny.add_rows(ws, "d", [{"prompt": prompt, "response": "Open the app."} for prompt in tiny.PROMPTS])
    assert not Home(ws).work_ahead(Standing(ws, "d"))


def test_a_rater_who_is_left_out_does_not_reach_the_judge(data, tiny_model):  # noqa: F811
    pairs = data.round(tiny_model, votes=8, **QUICK).pairs()
    vote_for_longer(data, pairs[:3], "ana")
    vote_for_longer(data, pairs[3:], "ben")
    assert data.round(exclude_raters=["ben"])._stored.lesson.judge.pairs == 3


def test_random_votes_give_no_best_model_and_the_round_says_what_would_help(data, tiny_model):  # noqa: F811
    rng = random.Random(0)
    for index, pair in enumerate(data.round(tiny_model, votes=40, **QUICK).pairs().itertuples()):
        if index % 3:
            data.vote(pair.prompt_id, *rng.sample([pair.first, pair.second], 2))
        else:
            data.vote(pair.prompt_id, [pair.first, pair.second], bad=True)
    done = data.round()
    assert (done.best, done.to_dict()["win_rate"], done.wants) == (None, None, ["edits", "votes", "criteria"])
    assert "no better than chance" in done.notes[0] and "both bad" in done.notes[1]


def test_sampling_carries_on_after_an_interruption(ws, data, tiny_model, monkeypatch):  # noqa: F811
    data.configure(criteria=[{"name": "one word", "max_words": 1}])
    add, stored = rounds.add_candidate, []

    def add_some(*arguments):
        if len(stored) == 40 and not ws.runs() and stored[-1] is None:
            stored.append("stopped")
            raise lab.LabError("Stopped.")
        stored.append(add(*arguments))

    monkeypatch.setattr(rounds, "add_candidate", add_some)
    with pytest.raises(lab.LabError, match="Stopped"):
        data.round(tiny_model, votes=0, **QUICK)
    assert data.round().state == "finished" and stored.count(None) == 30 * 4


def test_a_round_with_no_votes_is_no_dead_end(ws, data, tiny_model, monkeypatch):  # noqa: F811
    data.configure(criteria=[SAYS_APP])
    with pytest.raises(lab.LabError, match="Ask for fewer new tokens"):
        data.round(tiny_model, votes=0, max_new_tokens=9999)
    assert not data.rounds()
    add = rounds.add_candidate
    with monkeypatch.context() as patch, pytest.raises(lab.LabError, match="nothing to train on"):
        patch.setattr(rounds, "add_candidate", lambda *given: add(*given[:-1], Answer(f"Sorry {given[-2]}")))
        data.round(tiny_model, votes=0, **QUICK)
    assert len(data.round(votes=2, max_new_tokens=6).pairs()) == 2 and not ws.runs()


def test_one_that_was_stopped_before_it_trained_gives_way_to_votes(data, tiny_model, monkeypatch):  # noqa: F811
    def stop(*arguments):
        raise lab.LabError("Stopped.")

    data.configure(criteria=[{"name": "one word", "max_words": 1}])
    monkeypatch.setattr(steps, "_submit", stop)
    with pytest.raises(lab.LabError, match="Stopped"):
        data.round(tiny_model, votes=0, **QUICK)
    assert data.round(votes=2).sentence == "Round 1 has 0 of its 2 votes."


def test_a_criterion_reads_its_column_in_the_run_too(ws, data, tiny_model, tmp_path):  # noqa: F811
    (file := tmp_path / "rule.py").write_text(
        "def fits(completions, most):\n    return [len(c) <= int(n) for c, n in zip(completions, most)]\n"
    )
    other = tiny.add_rows(ws, "e", [{"prompt": prompt, "most": 20} for prompt in tiny.PROMPTS[:16]])
    other.configure(criteria=[{"name": "fits", "scorer": f"python:{file}:fits"}])
    assert other.round(tiny_model, votes=0, **QUICK).to_dict()["win_rate"] is not None


def test_its_run_is_described_as_it_is(data, tiny_model, monkeypatch):  # noqa: F811
    workload, planned = memory.workload, []
    monkeypatch.setattr(memory, "workload", lambda *given: planned.append(given[-1]) or workload(*given))
    done = data.round(tiny_model, votes=4, scorer="longer", **QUICK)
    said = teachers(done.run._folder.spec())
    assert said.startswith("the learned judge's labels") and "4 votes by the scorer longer" in said
    assert planned == [2] and "another" not in said
    assert data.remove(prompts=done._stored.validation[:1], yes=True).runs == [done.run.name]


def test_the_edits_of_a_rater_who_is_left_out_are_no_examples(ws, data, tiny_model):  # noqa: F811
    one = data.round(tiny_model, votes=2, exclude_raters=["ben"], **QUICK)
    for pair, rater in zip(one.pairs().itertuples(), ("ana", "ben"), strict=True):
        data.vote(pair.prompt_id, [pair.first, pair.second], rater=rater, edit=f"By {rater}")
    shown = Writers(ws._db, data._info, one._stored).guided.examples
    assert [example.answer.text for example in shown] == ["By ana"]


@pytest.mark.parametrize("opening", [[], [*user_turn("Hello"), Answer("Hi").message]])
def test_a_conversation_with_tools_is_held_out_whole(ws, opening):
    looks_up = calling(call("find", thing="tea")).message
    talks = [[*opening, *asking(f"Tea {n}?"), looks_up, result("Here")] for n in range(20)]
    agent = tiny.add_rows(ws, "agent", [logged(talk, Answer("Yes")) for talk in talks])
    held = candidates.validation_prompts(ws._db, agent._info, [])
    asked = {datasets.prompt(ws._db, id).messages[len(opening)]["content"] for id in held}
    assert (len(held), len(asked)) == (10, 5)


def test_a_run_from_before_the_learned_judge_is_not_taken_for_noise(ws, data, tiny_model, monkeypatch):  # noqa: F811
    monkeypatch.setattr(rounds, "set_lesson", lambda *arguments: None)
    assert data.round(tiny_model, votes=2, scorer="longer", **QUICK)._stored.report.learned


def test_prompts_that_hold_reasoning_are_in_the_report(ws, data, tiny_model):  # noqa: F811
    thought = {"role": "assistant", "content": "Yes", "reasoning_content": "Hm"}
    rows = [{"prompt": [*user_turn("Hello"), thought, *user_turn(asked)]} for asked in tiny.PROMPTS[:8]]
    done = tiny.add_rows(ws, "e", rows).round(tiny_model, votes=4, scorer="longer", **QUICK)
    assert len(done.answers()) == 2
