"""Small model-written files in the shapes of real ones. A right reading has the GOOD answer win."""

import io
from pathlib import Path

import pandas as pd
import pytest

from data.samples import options_of, rows_of, threads, user
from lab.data import groups
from lab.data.importing import import_data
from lab.data.layouts.hints import UnclearFile
from lab.errors import LabError
from lab.store import datasets

CASES = Path(__file__).parent / "cases"
FERN = "How often should I water a fern?"
SIDES = "--map a=response_0 --map b=response_1 --map winner=better_response_id"
SHP = "--map prompt=history --map a=human_ref_A --map b=human_ref_B --map winner=labels"
ONE_HOT = "--map winner=winner_model_a --map winner=winner_model_b --map winner=winner_tie"
NUMBERED = "--map 'prompt=column 1' --map 'a=column 2' --map 'b=column 3' --map 'winner=column 4'"
STARS = "--map label=label --winner-codes good=3..5,bad=1..3,neutral=3"

# The file, its flags, and how many pairs and ties it gives.
PAIRS = [
    ("answer_lists.jsonl", "", 8, 0),
    ("argilla_flat.jsonl", "", 4, 0),
    ("argilla_v2.json", "", 4, 0),
    ("argilla_v2.json", "--map prompt=fields.prompt --map winner=responses.preference.value", 4, 0),
    ("shp.jsonl", "", 4, 0),
    ("chosen_rejected_letters.csv", "", 4, 0),
    ("forms.csv", "", 4, 0),
    ("fractional_winner.json", "", 4, 0),
    ("label_stars.csv", "--map score=label", 4, 0),
    ("ls_export.csv", "", 4, 0),
    ("ls_export.csv", "--map winner=comparison", 4, 0),
    ("ls_two_questions.json", "--map winner=annotations.better", 4, 0),
    ("ls_two_questions.json", "--map winner=better", 4, 0),
    ("message_rows.jsonl", "", 4, 0),
    ("message_tree.jsonl", "", 4, 0),
    ("mtbench_human.jsonl", "", 1, 0),
    ("nectar.jsonl", "", 4, 0),
    ("nectar.jsonl", "--map response=answers", 4, 0),
    ("no_header.csv", NUMBERED, 4, 0),
    ("one_hot_winner.csv", "", 3, 1),
    ("one_hot_winner.csv", ONE_HOT, 3, 1),
    ("output_with_scores.json", "", 4, 0),
    ("ranked_completions.jsonl", "", 4, 0),
    ("rater_column_unknown.csv", "", 4, 0),
    ("responses_with_scores.jsonl", "", 4, 0),
    ("scored_answers.jsonl", "--map score=helpfulness", 4, 0),
    ("shp.jsonl", f"{SHP} --winner-codes a=1,b=0", 4, 0),
    ("shp.jsonl", SHP.replace("winner=labels", "score=score_A --map score=score_B"), 4, 0),
    ("signed_preference.jsonl", "", 4, 1),
    ("signed_preference.jsonl", "--map winner=overall_preference", 4, 1),
    ("swift_dpo.jsonl", "", 4, 0),
    ("swift_dpo.jsonl", "--map chosen=messages", 4, 0),
    ("templated.jsonl", "", 4, 0),
    ("uf_raw.jsonl", "", 4, 0),
    ("winner_is_model.jsonl", "", 4, 0),
    ("worded_winner.csv", "", 4, 1),
    ("zero_based_winner.jsonl", "", 4, 0),
    ("zero_based_winner.jsonl", SIDES, 4, 0),
    ("zero_one_two_winner.csv", "--map winner=label --winner-codes a=0,b=1,tie=2", 4, 1),
    ("zero_one_winner.csv", "--map winner=label --winner-codes a=0,b=1", 4, 0),
    ("zero_one_winner.csv", "--winner-codes a=0,b=1", 4, 0),
    ("zero_one_winner.csv", "--winner-codes a=0,b=1,tie=2", 4, 0),
    ("zero_one_two_winner.csv", "--winner-codes a=0,b=1,tie=2", 4, 1),
]
LABELLED = [
    ("chat_feedback.json", ""),
    ("chat_feedback.json", "--as responses --source production"),
    ("label_stars.csv", STARS),
    ("label_up_down.csv", ""),
    ("label_up_down.csv", "--map label=label"),
    ("thumbs.csv", ""),
    ("trace_export.csv", "--map label=user_feedback"),
]
REFUSED = [
    ("image_column.jsonl", "", 'images or other media in "images"'),
    ("reasoning_pair.jsonl", "", "differ only in their reasoning"),
]
# The file, its flags, why it is unclear, and the hint that gives the right result in one of the other tables.
UNCLEAR = [
    ("label_stars.csv", "", '"label", which would not be used', "--map score=label"),
    ("label_stars.csv", "--map label=label", "more than one way", STARS),
    ("ls_two_questions.json", "", "asks 2 questions", "--map winner=annotations.better"),
    ("no_header.csv", "", 'first row has "column 1": "How often', NUMBERED),
    ("questions_in_text.jsonl", "", "look like questions", "--as prompts"),
    ("scored_answers.jsonl", "", "may be the answers' scores", "--map score=helpfulness"),
    ("trace_export.csv", "", "may be a judgement", "--map label=user_feedback"),
    ("unranked_samples.json", "", "best first or in no order", "--as responses"),
    ("zero_one_two_winner.csv", "", 'has 0, 1, 2 in "label"', "--winner-codes a=0,b=1,tie=2"),
    (
        "zero_one_two_winner.csv",
        "--map winner=label",
        "more than one way",
        "--map winner=label --winner-codes a=0,b=1,tie=2",
    ),
    ("zero_one_winner.csv", "", 'has 0, 1 in "label"', "--winner-codes a=0,b=1,tie=2"),
]
# The file, its flags, how many prompts and demonstrations it gives, and what the report says.
UNJUDGED = [
    ("function_call_turns.json", "", 2, 2, "a prompt at each of the assistant's turns"),
    ("ground_truth.jsonl", "", 3, 0, 'kept with each prompt: "ground_truth"'),
    ("langsmith.jsonl", "", 4, 4, ""),
    ("langsmith.jsonl", "--map prompt=inputs --map response=outputs", 4, 4, ""),
    ("questions_in_text.jsonl", "--as prompts", 4, 0, '"category"'),
    ("reasoning_field.jsonl", "", 4, 4, "The reasoning in 4 rows is kept"),
    ("reasoning_pair.jsonl", "--as prompts", 4, 0, ""),
    ("reasoning_parts.jsonl", "", 1, 1, "The reasoning in 1 row is kept"),
    ("sums.jsonl", "", 30, 30, 'kept with each prompt: "answer"'),
    ("turns_list.jsonl", "", 4, 0, "Only the first turn of 4 rows"),
    ("turns_list.jsonl", "--map prompt=turns", 4, 0, "Only the first turn of 4 rows"),
    ("unranked_samples.json", "--as responses", 4, 0, ""),
    ("weight_zero.jsonl", "", 4, 4, "weight 0 in 4 rows will not be trained on"),
]


def imported(db, dataset, source, flags=""):
    return import_data(
        db, CASES / source if isinstance(source, str) else source, dataset, **options_of(flags)
    )


def test_every_file_is_a_case():
    listed = {case[0] for case in (*PAIRS, *LABELLED, *REFUSED, *UNCLEAR, *UNJUDGED)}
    assert {path.name for path in CASES.iterdir()} - listed == {
        "context_dropped.jsonl",
        "same_prompt_two_accents.jsonl",
    }


@pytest.mark.parametrize(("file", "flags", "pairs", "ties"), PAIRS)
def test_the_good_answer_wins(shared_db, name, file, flags, pairs, ties):
    imported(shared_db, name, file, flags)
    found = list(rows_of(shared_db, name, "pairs"))
    texts = [(row["chosen"][0]["content"], row["rejected"][0]["content"]) for row in found]
    assert [(better[:5], worse[:4]) for better, worse in texts] == [("GOOD:", "BAD:")] * pairs
    assert (found[0]["prompt"], texts[0]) == ([user(FERN)], ("GOOD: Keep the soil just damp.", "BAD: Never."))
    tied = [
        t.responses[one].text[:4] for t in threads(shared_db, name) for v in t.votes for one, _ in v.ties()
    ]
    assert tied == ["TIE:"] * ties
    assert not any(groups.demonstrations_of(thread) for thread in threads(shared_db, name))


@pytest.mark.parametrize(("file", "flags"), LABELLED)
def test_thumbs_and_stars_become_good_and_bad_examples(shared_db, name, file, flags):
    imported(shared_db, name, file, flags)
    found = [
        (row["completion"][0]["content"][:3], row["label"]) for row in rows_of(shared_db, name, "unpaired")
    ]
    assert found == [("GOO", True), ("BAD", False)] * 4
    assert not list(rows_of(shared_db, name, "sft"))


@pytest.mark.parametrize(("file", "flags", "cause"), REFUSED)
def test_a_file_that_could_be_misread_is_refused_with_its_cause(shared_db, name, file, flags, cause):
    with pytest.raises(LabError) as refusal:
        imported(shared_db, name, file, flags)
    assert cause in str(refusal.value)
    assert name not in [dataset.name for dataset in datasets.every(shared_db)]


@pytest.mark.parametrize(("file", "flags", "cause", "right"), UNCLEAR)
def test_an_unclear_file_is_refused_and_each_hint_imports_it(shared_db, name, file, flags, cause, right):
    with pytest.raises(UnclearFile, match=cause) as refusal:
        imported(shared_db, name, file, flags)
    assert name not in [dataset.name for dataset in datasets.every(shared_db)]
    hints = [str(hint.options) for hint in refusal.value.hints]
    assert right in hints and (file, right) in [case[:2] for case in (*PAIRS, *LABELLED, *UNJUDGED)]
    for number, hint in enumerate(hints):
        assert f"with {hint} (in row" in str(refusal.value)
        assert not imported(shared_db, f"{name}-{number}", file, hint).skipped


@pytest.mark.parametrize(("file", "flags", "prompts", "demonstrations", "note"), UNJUDGED)
def test_a_file_with_no_judgement_gives_no_vote(shared_db, name, file, flags, prompts, demonstrations, note):
    report = imported(shared_db, name, file, flags)
    found = threads(shared_db, name)
    shown = [example.answer.text for thread in found for example in groups.demonstrations_of(thread)]
    assert (len(found), len(shown), report.skipped) == (prompts, demonstrations, [])
    assert not any(thread.votes for thread in found)
    assert not [text for text in shown if "BAD" in text or "REASON" in text or "dormant" in text]
    assert note in " ".join(report.notes)


@pytest.mark.parametrize(
    ("file", "flags", "said"),
    [
        ("templated.jsonl", "", "4 rows was already in a chat template"),
        (
            "zero_one_two_winner.csv",
            "--winner-codes a=0,b=1,tie=2",
            'first won 2, second won 2, tied 1. In row 2, "0" means that "GOOD: Keep',
        ),
        ("one_hot_winner.csv", "", '"prompt" has 2 turns'),
        ("mtbench_human.jsonl", "", "differ before their last turns"),
    ],
)
def test_the_report_says_what_was_assumed_or_left_out(shared_db, name, file, flags, said):
    report = imported(shared_db, name, file, flags)
    assert said in " ".join([*report.notes, *(skipped.reason for skipped in report.skipped)])


@pytest.mark.parametrize(
    ("file", "raters"),
    [
        ("argilla_flat.jsonl", ["u1", "u2"]),
        ("argilla_v2.json", ["u1"]),
        ("forms.csv", ["r1"]),
        ("one_hot_winner.csv", ["import"]),
        ("rater_column_unknown.csv", ["W0", "W1", "W2"]),
    ],
)
def test_raters_are_those_that_the_file_names(shared_db, name, file, raters):
    imported(shared_db, name, file)
    assert [[vote.rater for vote in thread.votes] for thread in threads(shared_db, name)] == [raters] * 4


def test_an_input_joins_its_prompt(shared_db, name):
    imported(shared_db, name, "context_dropped.jsonl")
    assert [
        (row["prompt"][0]["content"], row["chosen"][0]["content"])
        for row in rows_of(shared_db, name, "pairs")
    ] == [
        ("Summarise the note.\n\nThe pond pump is broken.", "Pump broken."),
        ("Summarise the note.\n\nThe seeds arrive late.", "Seeds late."),
    ]


def test_a_prompt_has_one_split_however_its_accents_are_composed(shared_db, name):
    imported(shared_db, name, "same_prompt_two_accents.jsonl")
    one, other = (thread.prompt for thread in threads(shared_db, name))
    assert (one.messages != other.messages, one.split) == (True, other.split)


@pytest.mark.parametrize(
    ("file", "flags", "columns"),
    [
        ("sums.jsonl", "", {"answer": "2"}),
        ("sums.jsonl", "--as prompts", {"answer": "2"}),
        ("ground_truth.jsonl", "", {"ground_truth": "3"}),
    ],
)
def test_a_reference_answer_stays_with_its_prompt(shared_db, name, file, flags, columns):
    imported(shared_db, name, file, flags)
    assert threads(shared_db, name)[0].prompt.columns == columns


@pytest.mark.parametrize(
    ("file", "flags"), [case[:2] for case in (*PAIRS, *LABELLED) if case[0] != "no_header.csv"]
)
def test_a_data_frame_gives_the_same_votes_as_its_file(shared_db, name, file, flags):
    text = io.StringIO((CASES / file).read_text(encoding="utf-8"))
    frame = pd.read_csv(text) if file.endswith(".csv") else pd.read_json(text, lines=file.endswith(".jsonl"))

    def votes(dataset, source):
        imported(shared_db, dataset, source, flags)
        return [{**row, "created": None} for row in rows_of(shared_db, dataset, "votes")]

    assert votes(f"{name}-frame", frame) == votes(name, file)
