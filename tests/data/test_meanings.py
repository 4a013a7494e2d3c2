"""Codings, scores, logs, extra columns, and what an import counts as dropped or assumed."""

import io
import json
import re

import pandas as pd
import pytest

from data.samples import assistant, lines, options_of, preferences, system, threads, upload, user
from lab.config.sampling import Sampling
from lab.data import groups
from lab.data.export import export_data
from lab.data.importing import ALREADY_THERE, import_data, preview
from lab.data.layouts.hints import UnclearFile
from lab.errors import LabError
from lab.inference.endpoint import Endpoint
from lab.inference.remote import RemoteModel
from lab.scoring.function import FunctionScorer
from lab.store import datasets
from lab.types import Answer, digest, question_key

STARS = "good=3..5,bad=1..3,neutral=3"


@pytest.fixture
def add(shared_db, name):
    """Imports a source, and gives the report with the dataset's threads."""

    def add(source, **options):
        report = import_data(shared_db, source, name, **options)
        return report, threads(shared_db, name)

    return add


def judged(*winners, column="winner", a="a", b="b"):
    return [{"prompt": f"Q{n}", a: "x", b: "y", column: cell} for n, cell in enumerate(winners)]


def outcomes(found):
    """For each prompt with a vote: a, b, = for a tie, or ! for both bad."""
    votes = [(t, vote) for t in found for vote in t.votes]
    won = {"x": "a", "y": "b"}
    return "".join(
        "!" if v.label else "=" if len(v.ranking) == 1 else won[t.responses[v.ranking[0][0]].text]
        for t, v in votes
    )


def labels(found):
    return {e.answer.text: e.good for thread in found for e in groups.unpaired_of(thread)}


def answers(found):
    return [(r.text, r.source, r.ended, r.demonstration) for t in found for r in t.responses.values()]


@pytest.mark.parametrize(
    ("cells", "codes", "expected"),
    [
        ([1, 2, "tie"], None, "ab="),
        ([1, 2, 0], "a=1,b=2,tie=0", "ab="),
        ([-3, -1, 0, 1, "+2", "−1"], "a=..0,b=0..,tie=0", "aa=bba"),
        ([1.0003, 1.5, 1.98, 2, "1,2"], None, "a=bba"),
        (["A>>B", "B>A", "A<B", "[[A=B]]", "(a)", "B is much better than A"], None, "abb=ab"),
        (["I prefer Response B", "about the same", "Both are bad", "left wins"], None, "b=!a"),
        (["x", "y"], None, "ab"),
        (["Neither", "Neither is better"], None, "!="),
        (["A is worse", "not A", "a, b", "A>A", "a"], None, "a"),
        ([0, 1, 2, "tie"], "a=0,b=1,tie=2", "ab=="),
        ([0, 1, 2, 3], {"a": [0, 3], "b": 1, "both_bad": 2}, "ab!a"),
        ([1, 3, 4, 5, 7, 9], "a=1..3, b=5..7, tie=4", "aa=bb"),
        ([0.1, 0.5, 0.9], "a=0.5..,b=..0.5,tie=0.5", "b=a"),
        (["Links", "rechts", True], "a=links,b=Rechts,a=true", "aba"),
        (["A>>B", "A>B"], "tie=A>B", "a="),
    ],
)
def test_winners_are_read_by_their_coding_and_the_rest_are_reported(add, cells, codes, expected):
    report, found = add(judged(*cells), winner_codes=codes)
    assert (outcomes(found), len(report.skipped)) == (expected, len(cells) - len(expected))


@pytest.mark.parametrize(
    ("cells", "first_choice"),
    [
        ([0, 1], "ab"),
        ([0, 1, 2], "ab="),
        ([1, 1], "bb"),
        ([-3, 0, 2], "a=b"),
        ([0, 1, "tie"], "ab="),
        ([-1, 1, 0], "ab="),
        ([0.2, 0.9, 0.5], "ab="),
        ([1, 2, 3, 4, 5], "aa=bb"),
        ([1, 2, 3, 3], "a=bb"),
    ],
)
def test_numbers_that_read_two_ways_are_refused_with_codes_that_work(add, cells, first_choice):
    with pytest.raises(LabError, match='in "winner", which can be read in more than one way') as refusal:
        add(judged(*cells))
    codes = re.findall(r"--winner-codes (\S+)", str(refusal.value))[0]
    assert outcomes(add(judged(*cells), winner_codes=codes)[1]) == first_choice


@pytest.mark.parametrize("late", [[0] * 50, [-2] * 50])
def test_a_coding_must_fit_the_rows_far_down_too(shared_db, name, add, late):
    with pytest.raises(LabError, match="--winner-codes"):
        add(judged(*[1] * 500, *late))
    assert name not in [dataset.name for dataset in datasets.every(shared_db)]


def test_stars_that_start_with_a_run_of_ones_are_not_taken_for_good(add):
    rows = [{"prompt": f"Q{n}", "response": "x", "label": 1 if n < 500 else 5} for n in range(550)]
    with pytest.raises(LabError, match=f"--map label=label --winner-codes {STARS}"):
        add(rows)
    found = add(rows, columns={"label": "label"}, winner_codes=STARS)[1]
    assert [thread.votes[0].label for thread in found] == ["bad"] * 500 + ["good"] * 50


def test_columns_numbered_from_zero_name_the_winner_whichever_is_mapped_first(add):
    rows = judged(0, 1, a="response_0", b="response_1")
    assert outcomes(add(rows, columns={"a": "response_1", "b": "response_0"})[1]) == "ab"
    with pytest.raises(LabError, match="more than one way"):
        add(judged(1, 2, a="response_0", b="response_1"))


def test_zero_one_and_two_are_unclear_under_any_name(add):
    with pytest.raises(LabError, match='has 0, 1, 2 in "preference"'):
        add(judged(0, 1, 2, column="preference"))


def test_one_hot_columns_take_one_tick(add):
    rows = [
        {"prompt": f"Q{n}", "a": "x", "b": "y", "a_wins": a, "b_wins": b}
        for n, (a, b) in enumerate(["10", "01", "00", "11"])
    ]
    with pytest.raises(LabError, match="with --map winner=a_wins --map winner=b_wins "):
        add(rows)
    report, found = add(rows, columns={"winner": ["a_wins", "b_wins"]})
    assert (outcomes(found), len(found), [skipped.row for skipped in report.skipped]) == ("ab", 3, [4])


def test_the_report_and_the_preview_count_the_winners_and_give_a_pair(add):
    rows = judged("tie", 2, 1, 1, "", "?")
    said = (
        'Winners in "winner" were read as a=1,b=2: first won 2, second won 1, tied 1. '
        'In row 2, "2" means that "y" beats "x".'
    )
    assert preview(rows).notes[0] == add(rows)[0].notes[0] == said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"winner_codes": "0,1"}, "as in a=0,b=1,tie=2"),
        ({"winner_codes": "a=0,c=1"}, 'winner code "c"'),
        ({"winner_codes": "a=0,b=0"}, "two meanings"),
        ({"winner_codes": "a=x..y"}, "not a range"),
        ({"winner_codes": "a=0,good=1"}, "not both"),
        ({"winner_codes": "good=1"}, "has no judgement that these winner codes"),
        ({"source_name": " "}, "needs a name"),
        ({"source_name": "april", "kind": "prompts"}, "takes no answers"),
        ({"columns": {"score": "winner"}}, 'has a use for "score"'),
    ],
)
def test_options_that_cannot_apply_are_refused(add, options, cause):
    with pytest.raises(LabError, match=cause):
        add(judged("a"), **options)


def test_scored_rows_are_ranked_by_prompt_and_rater_wherever_they_stand(shared_db, name, add):
    cells = [
        ("Tea?", "x", 1, "ana"),
        ("Milk?", "m", 5, "ana"),
        ("Tea?", "y", 4, "ana"),
        ("Tea?", "x", 5, "bo"),
    ]
    cells += [
        ("Tea?", "y", 2, "bo"),
        ("Jam?", "j", 1, "ana"),
        ("Egg?", "e", 3, "ana"),
        ("Tea?", "z", "?", "bo"),
    ]
    rows = [dict(zip(("prompt", "response", "stars", "rater"), row, strict=True)) for row in cells]
    report, found = add(rows, columns={"score": "stars"}, winner_codes=STARS)
    assert (report.rows, report.added, [skipped.row for skipped in report.skipped]) == (8, 7, [8])
    assert [pair[1:] for pair in preferences(shared_db, name)] == [("y", "x"), ("x", "y")]
    assert labels(found) == {"m": True, "j": False}
    assert "Answers in 1 row are neither" in " ".join(report.notes)
    again = add(rows[:7], columns={"score": "stars"}, winner_codes=STARS)[0]
    assert [(skipped.row, skipped.reason) for skipped in again.skipped] == [
        (n, ALREADY_THERE) for n in range(1, 8)
    ]


@pytest.mark.parametrize(
    ("cells", "codes", "expected"),
    [
        (["👍", "👎🏽", "not helpful"], None, [True, False, False]),
        ([5, 4, 3], "good=5,bad=1..3,neutral=4", [True, None, False]),
        (["pass", "fail"], "good=pass,bad=fail", [True, False]),
    ],
)
def test_labels_are_good_above_the_middle_of_their_scale(add, cells, codes, expected):
    rows = [{"prompt": f"Q{n}", "response": f"R{n}", "mark": cell} for n, cell in enumerate(cells)]
    report, found = add(rows, columns={"label": "mark"}, winner_codes=codes)
    assert ([labels(found).get(row["response"]) for row in rows], report.skipped) == (expected, [])


@pytest.mark.parametrize(
    ("cells", "codes", "expected"),
    [
        (["★★★★☆", "2 stars", "3/5", None], STARS, [True, False, None, None]),
        ([9, 5, 1], "good=5.5..10,bad=1..5.5,neutral=5.5", [True, False, False]),
        ([4, 2], "good=5.5..10,bad=1..5.5,neutral=5.5", [False, False]),
        ([0.9, 0.2], "good=0.5..1,bad=0..0.5,neutral=0.5", [True, False]),
        ([1, 0, -1], "good=0..1,bad=-1..0,neutral=0", [True, None, False]),
        ([1, 2], STARS, [False, False]),
        ([200, 800], "good=500..800,bad=200..500,neutral=500", [False, True]),
    ],
)
def test_a_scale_is_never_guessed_and_the_usual_ones_are_offered(add, cells, codes, expected):
    rows = [{"prompt": f"Q{n}", "response": f"R{n}", "mark": cell} for n, cell in enumerate(cells)]
    with pytest.raises(LabError, match=re.escape(f"--winner-codes {codes} (in row")):
        add(rows, columns={"label": "mark"})
    report, found = add(rows, columns={"label": "mark"}, winner_codes=codes)
    assert ([labels(found).get(row["response"]) for row in rows], report.skipped) == (expected, [])


def test_an_answer_that_is_alone_with_its_score_is_left_to_be_rated_unless_codes_judge_it(add):
    report, found = add([{"prompt": "Q", "response": "x", "stars": 4}], columns={"score": "stars"})
    assert (labels(found), "to be rated" in report.notes[0]) == ({}, True)


def test_equal_scores_tie_and_an_answer_with_none_is_left_to_be_rated(add):
    report, (thread,) = add([{"prompt": "Q", "responses": list("wxyz"), "scores": [1, 2, None, 1]}])
    assert [[thread.responses[r].text for r in tier] for tier in thread.votes[0].ranking] == [
        ["x"],
        ["w", "z"],
    ]
    assert (len(thread.responses), "to be rated" in report.notes[1]) == (4, True)


def test_scores_that_do_not_match_their_answers_are_reported(add):
    rows = [
        {"prompt": "Q", "responses": ["x", "y"], "scores": scores} for scores in ([1, 2], [1], [1, "high"])
    ]
    assert [skipped.row for skipped in add(rows)[0].skipped] == [2, 3]


def reply(role, text, rank=None, *replies, **more):
    return {"role": role, "text": text, "rank": rank, "replies": list(replies), **more}


def test_a_tree_ranks_the_replies_at_every_depth_whether_nested_or_a_row_each(shared_db, name):
    deep = reply("prompter", "Milk?", None, reply("assistant", "No", 1), reply("assistant", "Yes", 0))
    gone = reply("assistant", "Spam", 0, deleted=True)
    root = reply(
        "prompter", "Tea?", None, reply("assistant", "Sure", 1, deep), reply("assistant", "Eh", 2), gone
    )

    def table(node, parent=None):
        yield {
            **node,
            "replies": None,
            "message_id": node["text"],
            "parent_id": parent,
            "user_id": node["text"],
        }
        for child in node["replies"]:
            yield from table(child, node["text"])

    for dataset, rows in {name: [{"prompt": root}], f"{name}-rows": list(table(root))}.items():
        import_data(shared_db, rows, dataset)
        assert preferences(shared_db, dataset) == [
            ([user("Tea?")], "Sure", "Eh"),
            ([user("Tea?"), assistant("Sure"), user("Milk?")], "Yes", "No"),
        ]


def test_a_tree_with_a_reply_that_is_no_message_is_reported(add):
    rows = [{"prompt": reply("prompter", "Tea?", None, one)} for one in (reply("assistant", "Yes"), "No")]
    assert [skipped.row for skipped in add(rows)[0].skipped] == [2]


@pytest.mark.parametrize(
    ("row", "flag"),
    [
        ({"response": "x", "reward": 0.1}, "--map score=reward"),
        ({"response": "x", "meta": {"user_rating": 2}}, "--map score=meta.user_rating"),
        ({"response": "x", "is_correct": False}, "--map label=is_correct"),
        ({"response": "x", "emoji": "👎"}, "--map label=emoji"),
        ({"responses": ["x", "y"], "quality": [1, 2]}, "--map score=quality"),
        ({"a": "x", "b": "y", "score_a": 1, "score_b": 7}, "--map score=score_a --map score=score_b"),
        ({"a": "x", "b": "y", "final_pick": "b"}, "--map winner=final_pick"),
        ({"responses": ["x", "y"], "best": "b"}, "--map a=responses.0 --map b=responses.1 --map winner=best"),
        ({"chosen": "x", "rejected": "y", "Graded by": "ana"}, "--map 'rater=Graded by'"),
    ],
)
def test_an_unused_judgement_or_rater_stops_the_import_until_it_is_mapped_or_ignored(add, row, flag):
    rows = [{"prompt": "Q", **row}]
    with pytest.raises(LabError, match=re.escape(flag)):
        add(rows)
    columns = options_of(flag)["columns"]
    assert not add(rows, columns=columns)[0].skipped
    assert preview(rows, columns={"ignore": list(columns.values())[-1]}).examples[0].responses[0] == "x"


@pytest.mark.parametrize(("usual", "late"), [("", "no"), (True, False), (None, {"value": 0})])
def test_feedback_that_starts_far_down_stops_the_import_too(shared_db, name, add, usual, late):
    rows = [{"prompt": f"Q{n}", "response": "x", "feedback": late if n == 550 else usual} for n in range(600)]
    with pytest.raises(LabError, match="--map label=feedback"):
        add(rows)
    assert name not in [dataset.name for dataset in datasets.every(shared_db)]


def test_a_column_that_names_the_loser_gets_codes_that_turn_it_round(add):
    with pytest.raises(LabError, match="--map winner=worse --winner-codes a=b,b=a,a=2,b=1"):
        add(rows := judged("A", "B", "tie", column="worse"))
    assert outcomes(add(rows, columns={"winner": "worse"}, winner_codes="a=b,b=a,a=2,b=1")[1]) == "ba="


def test_a_column_that_tells_repeated_votes_or_prompts_apart_stops_the_import(add):
    with pytest.raises(LabError, match="--map rater=email"):
        add([{"prompt": "Q", "chosen": "x", "rejected": "y", "email": who} for who in ("a@x", "b@x")])
    with pytest.raises(LabError, match="--map prompt=prompt --map prompt=passage"):
        add([{"prompt": "Sum up", "completion": text, "passage": f"On {text}"} for text in "xy"])


@pytest.mark.parametrize(
    "row",
    [
        {"chosen": "x", "rejected": "y", "score_chosen": 9, "score_rejected": 1, "judge_reason": "Clear"},
        {"completion": "x", "correct": True, "feedback": "Reads well"},
        {
            "completion": "It is 4",
            "correct_answer": 4,
            "reward_model": {"ground_truth": 4},
            "tone": "neutral",
        },
        {"label": 3, "rating": 5},
        {"reference": "It is so", "rubric": "Be right"},
    ],
)
def test_columns_that_change_no_meaning_stop_nothing(add, row):
    assert add([{"prompt": "Q", **row}])[0].added == 1


def test_a_label_that_holds_classes_is_not_taken_for_a_judgement(add):
    rows = [{"prompt": f"Q{n}", "completion": "x", "label": c} for n, c in enumerate(["tea", "jam", "no"])]
    copied = [{"prompt": c, "completion": c, "label": c} for c in ("positive", "negative")]
    for unclear in (rows, copied):
        with pytest.raises(LabError, match="--map ignore=label"):
            add(unclear)
    report, found = add(copied, columns={"keep": "label"})
    assert (report.format, labels(found), found[-1].prompt.columns) == ("sft", {}, {"label": "negative"})


def test_a_user_is_the_rater_only_if_mapped(add):
    rows = [{"prompt": "Q", "response": text, "stars": n, "user_id": text} for n, text in enumerate("yx")]
    assert outcomes(add(rows, columns={"score": "stars"})[1]) == "a"
    rows = [{"prompt": "P", "chosen": "x", "rejected": "y", "user_id": who} for who in (7, 8)]
    with pytest.raises(LabError, match="--map rater=user_id"):
        add(rows)
    thread = add(rows[:1])[1][-1]
    assert (thread.votes[0].rater, thread.prompt.columns) == ("import", {"user_id": 7})


def test_a_model_with_a_number_in_its_name_wins_on_whichever_side_it_is(add):
    rows = [{**row, "model_a": "model-2", "model_b": "model-1"} for row in judged("model-1", "model-2", 2)]
    assert outcomes(add(rows)[1]) == "bab"


def test_the_letters_of_a_multiple_choice_question_are_its_answers(shared_db, name, add):
    options = {"option_a": "Tea", "option_b": "Jam", "option_c": "Egg"}
    rows = [{"prompt": "Which?", **options, "chosen": "A", "rejected": "C"}]
    with pytest.raises(UnclearFile) as refusal:
        add(rows)
    add(rows, **options_of(str(refusal.value.hints[0].options)))
    assert preferences(shared_db, name) == [([user("Which?\n\nA. Tea\nB. Jam\nC. Egg")], "A", "C")]


def test_an_input_joins_a_prompt_that_mostly_lacks_it_and_the_report_says_so(add):
    inputs = {"Sum 1": "1\n", "Sum 2": "2", "Hi": "Not applicable"}
    rows = [{"prompt": prompt, "input": part, "completion": "x"} for prompt, part in inputs.items()]
    assert [thread.prompt.messages[0]["content"] for thread in add(rows)[1]] == list(inputs)
    assert preview(rows[2:]).notes == ['Columns joined into the prompt: "prompt", "input".']


def test_long_documents_are_text_whatever_their_id_is_called(add):
    assert add([{"text": "Tea is hot. " * 50, "prompt_id": 1}])[0].format == "text"


ASKED = [system("Be brief."), user("Tea?")]
COMPLETION = {
    "model": "gpt-x",
    "choices": [{"index": 0, "message": assistant("Yes"), "finish_reason": "length"}],
}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes"}]}


@pytest.mark.parametrize(
    ("row", "ended"),
    [
        ({"request": {"model": "gpt", "messages": ASKED}, "response": COMPLETION}, False),
        ({"request": json.dumps({"messages": ASKED}), "response": json.dumps(COMPLETION)}, False),
        ({"body": {"messages": ASKED}, "response": {"status_code": 200, "body": COMPLETION}}, False),
        ({"messages": ASKED, **COMPLETION}, False),
        ({"input": {"messages": ASKED}, "output": COMPLETION}, False),
        (
            {"request": {"messages": ASKED}, "response": json.dumps({"model": "gpt-x", "output": [SAID]})},
            True,
        ),
        (
            {
                "request": {"instructions": "Be brief.", "input": "Tea?"},
                "response": {"model": "gpt-x", "output": [{"type": "reasoning", "summary": []}, SAID]},
            },
            True,
        ),
    ],
)
def test_a_log_of_requests_and_responses_gives_its_models_answers(add, row, ended):
    report, found = add(lines(row))
    assert (report.format, found[0].prompt.messages) == ("responses", ASKED)
    assert answers(found) == [("Yes", "gpt-x", ended, False)]


def test_a_failed_request_and_a_call_with_no_name_in_a_log_are_reported(add):
    call = {"choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}}]}
    rows = [
        {"request": {"messages": ASKED}, "response": one} for one in (COMPLETION, {"error": "busy"}, call)
    ]
    failed, called = add(rows)[0].skipped
    assert ("is empty" in failed.reason, "tool call" in called.reason) == (True, True)


@pytest.mark.parametrize("kind", ["responses", None])
@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Tea?", "completion": "Yes", "model": "other"},
        {"messages": [user("Tea?"), assistant("Yes")]},
        {"instruction": "Tea?", "instances": [{"output": "Yes"}]},
    ],
)
def test_answers_from_a_named_source_are_not_demonstrations(add, row, kind):
    report, found = add([row], kind=kind, source_name="april")
    assert (report.format, answers(found)) == ("responses", [("Yes", "april", True, False)])


def test_a_log_is_not_taken_for_answers_to_imitate(add):
    with pytest.raises(LabError, match=r"looks like a log.*with --as responses"):
        add([{"prompt": "Tea?", "response": "Yes", "model": "m", "latency_ms": 80}])


def test_as_responses_drops_comparisons_and_says_so(add):
    report, (thread,) = add([{"prompt": "Q", "chosen": "x", "rejected": "y"}], kind="responses")
    assert (len(thread.responses), thread.votes) == (2, [])
    assert "The comparison in 1 row was dropped" in report.notes[0]


def test_feedback_is_on_the_message_that_it_names(add):
    turns = [user("Tea?"), {**assistant("No"), "id": "1"}, user("Please?"), {**assistant("Yes"), "id": "2"}]
    chat = {"chat": {"chat": {"messages": turns, "history": {"messages": {}}}}}
    rows = [
        {"data": {"rating": -1, "model_id": "m"}, "meta": {"message_id": id}, "snapshot": chat} for id in "13"
    ]
    report, found = add(rows)
    assert (answers(found), labels(found), len(report.skipped)) == (
        [("No", "m", True, False)],
        {"No": False},
        1,
    )


def test_a_dotted_path_reaches_into_objects_lists_and_json_text(add):
    row = {
        "call": json.dumps({"args": [{"q": "Tea?"}]}),
        "result": {"drafts": ["No", "Yes"]},
        "x": {"y": {"z": 3}},
    }
    columns = {"prompt": "call.args.0.q", "response": "result.drafts.1", "keep": "x.y.z"}
    _, (thread,) = add([row], columns=columns)
    assert (thread.prompt.messages, answers([thread])[0][0]) == ([user("Tea?")], "Yes")
    assert thread.prompt.columns == {"z": 3}


@pytest.mark.parametrize(
    "text",
    [
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nTea?<|im_end|>\n<|im_start|>assistant\n",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nTea?<|eot_id|>",
        "<s>[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\nTea? [/INST]",
        "<|system|>\nBe brief.</s>\n<|user|>\nTea?</s>\n<|assistant|>\n",
    ],
)
def test_templated_text_is_unwrapped(add, text):
    _, found = add([{"prompt": text, "completion": "Yes</s>"}])
    assert (found[0].prompt.messages, answers(found)[0][0]) == (ASKED, "Yes")


def test_a_prompt_and_an_answer_that_are_json_lists_stay_text(add):
    _, found = add(upload("a.csv", 'prompt,completion\n"[""b"", ""a""]","[""a"", ""b""]"\n'))
    assert (found[0].prompt.messages, answers(found)[0][0]) == ([user('["b", "a"]')], '["a", "b"]')


def test_an_answer_or_a_document_that_is_a_json_object_stays_text(add):
    text = json.dumps({"from": "Ana", "content": "Hello"})
    assert answers(add(lines({"prompt": "Parse it", "completion": text}))[1])[0][0] == text
    assert preview(lines({"content": text}), kind="text").examples[0].prompt == text


def test_a_column_of_empty_lists_in_a_sheet_is_empty(add):
    report, _ = add(upload("a.csv", "instruction,output,history,images,tools\nTea?,Yes,[],[],[]\n"))
    assert (report.added, report.notes) == (1, [])


def test_whatever_is_dropped_or_left_as_it_is_gets_a_count(add):
    rows = [
        {"messages": [user("What is <|im_end|> for?"), assistant("Ends <s>it</s>")]},
        {
            "messages": [user("Tea?"), {**assistant("Yes"), "reasoning": "Hm"}],
            "tools": [{"type": "web_search"}],
        },
        {"messages": [user("Jam?"), {**assistant(""), "reasoning": "Hm"}]},
        {"messages": [user("Egg?"), assistant("Yes")], "images": ["egg.png"]},
    ]
    report, found = add(rows)
    assert [skipped.row for skipped in report.skipped] == [3, 4]
    assert [text for text, *_ in answers(found)] == ["Ends <s>it</s>", "Yes"]
    for counted in ("1 row holds a chat template's", "reasoning in 1 row", "were left out of 1 row"):
        assert counted in " ".join(report.notes)


MARKED = [user("Jam?"), {**assistant("Never"), "weight": 0}, user("Eh?")]


@pytest.mark.parametrize("mark", [{"weight": 0}, {"loss_weight": 0.0}, {"train": False}])
def test_a_turn_with_weight_zero_keeps_its_mark_and_is_never_the_demonstration(add, mark):
    muted = {**assistant("Never"), **mark}
    rows = [
        [user("Jam?"), muted, user("Eh?"), {**assistant("Ok"), "weight": 1}],
        [{**user("Tea?"), **mark}, assistant("Yes"), user("Milk?"), muted],
        [user("Egg?"), muted],
    ]
    report, found = add(lines(*({"messages": row} for row in rows)))
    assert [(e.prompt, e.answer.text) for thread in found for e in groups.demonstrations_of(thread)] == [
        (MARKED, "Ok"),
        ([user("Tea?")], "Yes"),
    ]
    assert ([skipped.row for skipped in report.skipped], "0 in 2 rows" in report.notes[0]) == ([3], True)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_weight_changes_no_question_and_survives_an_export(shared_db, name, add, tmp_path, suffix):
    plain = [user("Jam?"), assistant("Never"), user("Eh?")]
    add([{"chosen": [*MARKED, assistant("Ok")], "rejected": [*plain, assistant("No")]}])
    assert question_key(MARKED) == question_key(plain) == digest(plain)
    for kind in ("sft", "votes"):
        export_data(shared_db, name, kind, path := tmp_path / f"{kind}.{suffix}", "all")
        import_data(shared_db, path, f"{name}-{kind}")
        assert [thread.prompt.messages for thread in threads(shared_db, f"{name}-{kind}")] == [MARKED]


def test_no_endpoint_or_reward_function_is_shown_a_weight(shared_db):
    plain, given = [user("Jam?"), assistant("Never"), user("Eh?")], []

    def reward(completions, messages):
        given.extend(messages)
        return [0]

    FunctionScorer("reward", reward).score([MARKED], [Answer("Ok")])
    request = RemoteModel(shared_db, Endpoint("", "m", "", 1))._request(MARKED, Sampling(), 0)
    assert (given, request["messages"]) == ([plain], plain)


def test_extra_columns_keep_their_json_types_even_if_they_start_far_down(add):
    extra = {"Answer key": 42, "share": 0.5, "zip": "007", "tests": [{"in": [1]}], "hard": False, "none": []}
    rows = [{"prompt": f"Q{n}"} for n in range(500)] + [{"prompt": "Last", **extra, "blank": ""}]
    report, found = add(lines(*rows))
    assert json.dumps(found[-1].prompt.columns) == json.dumps(extra)
    assert report.notes[0].startswith('Columns kept with each prompt: "Answer key", "share"')


def test_columns_about_an_answer_or_a_row_are_not_the_prompts(add):
    rows = [
        {
            "prompt": "Q",
            "chosen": "x",
            "rejected": y,
            "topic": "tea",
            "id": y,
            "chosen_model": "m",
            "secret": 1,
        }
        for y in "yz"
    ]
    report, (thread,) = add(rows, columns={"ignore": "secret"})
    assert thread.prompt.columns == {"topic": "tea"}
    assert report.notes[-1] == 'Columns not used: "id", "chosen_model", "secret".'


@pytest.mark.parametrize(
    "prompts",
    [
        ["How do I prune a rose?", "Why is moss green?"],
        ["Well, how do I prune?", "Tea", "One, two, three"],
        ["Is 1,000 a lot?", "Why is moss green?", "How so?"],
        ["apples", "pears", "plums"],
        ["今日の天気は？", "お茶は好きですか？"],
    ],
)
def test_a_single_column_of_prompts_needs_no_header(add, prompts):
    report, found = add(upload("a.csv", "\n".join(prompts)))
    assert [thread.prompt.messages[0]["content"] for thread in found] == prompts
    assert "There is no header, so the first row was read as data." in report.notes


def test_a_short_first_row_may_be_a_header_so_the_user_says_which(add):
    content = "Hi\nHow do I prune a rose?\nWhy is the moss green?\n"
    with pytest.raises(LabError, match='map the prompt to "column 1"'):
        add(upload("a.csv", content))
    assert preview(upload("a.csv", content), columns={"prompt": "Hi"}).rows == 2
    assert add(upload("a.csv", content), columns={"prompt": "column 1"})[0].added == 3


def test_a_frame_undoes_what_pandas_did_to_its_file(shared_db, name):
    content = "prompt,a,b,winner,rater\n12,x,y,1,7\n,,,,\n13,x,y,,\n14,x,y,2,8\n"
    for dataset, source in {
        name: upload("a.csv", content),
        f"{name}-frame": pd.read_csv(io.StringIO(content)),
    }.items():
        assert not import_data(shared_db, source, dataset).skipped
        found = [(t.prompt.messages, [vote.rater for vote in t.votes]) for t in threads(shared_db, dataset)]
        assert found == [([user("12")], ["7"]), ([user("13")], []), ([user("14")], ["8"])]
    assert preview(pd.read_csv(io.StringIO("Tea?\nMilk?\n"), header=None)).rows == 2
