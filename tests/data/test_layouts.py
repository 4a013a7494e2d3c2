import pytest

from data.samples import assistant, lines, preferences, system, threads, upload, user
from lab.data import groups
from lab.data.importing import import_data
from lab.errors import LabError
from lab.store import datasets

ASKED = [user("Tea?")]
LONGER = [user("Hi"), assistant("Hello"), user("Tea?")]
YES, NO = assistant("Yes"), assistant("No")
PLAIN = {"chosen": "Yes", "rejected": "No"}
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Tea?\n\nAssistant:"


def spoken(turns, key):
    return [{"from": {"user": "human", "assistant": "gpt"}[t["role"]], key: t["content"]} for t in turns]


def in_parts(turns):
    return [{"role": t["role"], "content": [{"type": "text", "value": t["content"]}]} for t in turns]


def annotation(who, selected, **more):
    return {"completed_by": who, "result": [{"type": "pairwise", "value": {"selected": selected}}], **more}


PAIRS = [
    ("trl", {"prompt": "Tea?", **PLAIN}, ASKED),
    ("trl", {"prompt": TRANSCRIPT, **PLAIN}, LONGER),
    ("trl-conversational", {"prompt": LONGER, "chosen": [YES], "rejected": [NO]}, LONGER),
    ("trl-conversational", {"prompt": "Tea?", "chosen": [*LONGER, YES], "rejected": [*LONGER, NO]}, LONGER),
    ("trl-implicit", {"chosen": [*LONGER, YES], "rejected": [*LONGER, NO]}, LONGER),
    (
        "trl-implicit",
        {"chosen_messages": in_parts([*ASKED, YES]), "rejected_messages": in_parts([*ASKED, NO])},
        ASKED,
    ),
    ("hh-rlhf", {"chosen": TRANSCRIPT + " Yes", "rejected": TRANSCRIPT + " No"}, LONGER),
    ("alpaca-pairs", {"instruction": "Tea?", "input": "Now.", **PLAIN}, [user("Tea?\n\nNow.")]),
    ("alpaca-pairs", {"instruction": "Tea?", "input": "", **PLAIN, "history": [["Hi", "Hello"]]}, LONGER),
    (
        "sharegpt",
        {
            "conversations": spoken(LONGER, "value"),
            "chosen": spoken([YES], "value")[0],
            "rejected": spoken([NO], "value")[0],
        },
        LONGER,
    ),
    (
        "colossalchat",
        {
            "context": spoken(LONGER, "content"),
            "chosen": spoken([YES], "content"),
            "rejected": spoken([NO], "content"),
        },
        LONGER,
    ),
    (
        "openai",
        {"input": {"messages": LONGER, "tools": []}, "preferred_output": [YES], "non_preferred_output": [NO]},
        LONGER,
    ),
    ("orca", {"system": "Be brief.", "question": "Tea?", **PLAIN}, [system("Be brief."), *ASKED]),
    ("orca", {"system": "", "question": "Tea?", **PLAIN}, ASKED),
    (
        "label-studio",
        {
            "data": {"prompt": "Tea?", "answer1": "No", "answer2": "Yes"},
            "annotations": [annotation(1, "right")],
        },
        ASKED,
    ),
    ("arena", {"conversation_a": [*ASKED, NO], "conversation_b": [*ASKED, YES], "winner": "model_b"}, ASKED),
    ("winner", {"prompt": "Tea?", "Response A": "Yes", "Response B": "No", "Winner": "A"}, ASKED),
]


@pytest.mark.parametrize(("layout", "row", "prompt"), PAIRS)
def test_each_layout_of_pairs_is_detected_and_gives_the_same_preference(db, layout, row, prompt):
    report = import_data(db, lines(row), "d")
    assert (report.format, report.added) == (layout, 1)
    assert preferences(db) == [(prompt, "Yes", "No")]


@pytest.mark.parametrize(
    ("layout", "row", "prompt"),
    [
        ("sft", {"messages": [*LONGER, YES]}, LONGER),
        ("sft", {"prompt": "Hi", "messages": [*LONGER, YES]}, LONGER),
        ("sft", {"prompt": "Tea?", "completion": "Yes"}, ASKED),
        ("sharegpt", {"conversations": spoken([*LONGER, YES], "value")}, LONGER),
        ("alpaca", {"instruction": "Tea?", "input": "", "output": "Yes"}, ASKED),
        (
            "self-instruct",
            {"instruction": "Tea?", "instances": [{"input": "Now.", "output": "Yes"}]},
            [user("Tea?\n\nNow.")],
        ),
    ],
)
def test_a_conversation_becomes_a_prompt_and_a_demonstration(db, layout, row, prompt):
    assert import_data(db, lines(row), "d").format == layout
    (thread,) = threads(db)
    assert [(e.prompt, e.answer.text) for e in groups.demonstrations_of(thread)] == [(prompt, "Yes")]
    assert not thread.votes


@pytest.mark.parametrize(
    "rows",
    [
        [
            {"prompt": "Tea?", "completion": "Yes", "label": True},
            {"prompt": "Tea?", "completion": "No", "label": False},
        ],
        [{"messages": [*ASKED, YES], "label": 1}, {"messages": [*ASKED, NO], "label": 0}],
        [
            {"instruction": "Tea?", "output": "Yes", "kto_tag": "TRUE"},
            {"instruction": "Tea?", "output": "No", "kto_tag": "FALSE"},
        ],
    ],
)
def test_unpaired_rows_become_labelled_votes_on_one_response(db, rows):
    assert import_data(db, lines(*rows), "d").format == "unpaired"
    (thread,) = threads(db)
    assert [(len(vote.responses), vote.label) for vote in thread.votes] == [(1, "good"), (1, "bad")]
    assert [(e.answer.text, e.good) for e in groups.unpaired_of(thread)] == [("Yes", True), ("No", False)]
    assert not groups.demonstrations_of(thread)


def test_a_ranking_gives_all_of_its_distinct_pairs(db):
    import_data(
        db,
        lines({"instruction": "Count", "output": ["a", "b", "a", "c", "d"]}),
        "d",
        columns={"ranked": "output"},
    )
    assert [better + worse for _, better, worse in preferences(db)] == ["ab", "ac", "ad", "bc", "bd", "cd"]


def test_a_reference_answer_is_a_demonstration_unless_it_lost_the_vote(db):
    rows = [{"instruction": output, "output": output, **PLAIN} for output in ("Maybe", "Yes", "No")]
    import_data(db, lines(*rows), "d")
    assert [e.answer.text for t in threads(db) for e in groups.demonstrations_of(t)] == ["Maybe", "Yes"]


@pytest.mark.parametrize(
    ("chosen", "rejected", "prompt"),
    [
        ("The sky is blue.", "The sky is green.", "The sky is"),
        ("The sky is blue.", "The sky is black.", "The sky is"),
        ("The sky is blue", "The sky is blue and wide", "The sky is"),
        ("The sky is blue and wide", "The sky is blue", "The sky is"),
        ("Add:\n\n  one", "Add:\n\n  two", "Add:"),
        ("天空是蓝的", "天空是绿的", "天空是"),
    ],
)
def test_an_implicit_prompt_and_its_answers_rebuild_the_texts(db, chosen, rejected, prompt):
    import_data(db, lines({"chosen": chosen, "rejected": rejected}), "d")
    ((turns, better, worse),) = preferences(db)
    assert turns == [user(prompt)]
    assert (prompt + better, prompt + worse) == (chosen, rejected)


def test_a_transcript_is_not_cut_at_a_speaker_inside_an_answer(db):
    answer = "Yes.\n\nAssistant: I mean it."
    import_data(db, lines({"chosen": f"{TRANSCRIPT} {answer}", "rejected": f"{TRANSCRIPT} No"}), "d")
    assert preferences(db) == [(LONGER, answer, "No")]


@pytest.mark.parametrize(
    ("good", "bad", "reason"),
    [
        (
            {"chosen": "It is hot", "rejected": "It is cold"},
            {"chosen": "Up", "rejected": "Down"},
            "do not start alike",
        ),
        (PAIRS[4][1], {"chosen": [user("A"), YES], "rejected": [user("B"), NO]}, "do not share a prompt"),
        (PAIRS[4][1], {"chosen": [*ASKED, YES], "rejected": LONGER}, "does not end with the assistant"),
        (
            PAIRS[6][1],
            {"chosen": TRANSCRIPT + " A\n\nHuman: ?\n\nAssistant: B", "rejected": TRANSCRIPT + " C"},
            "go on after",
        ),
        (PAIRS[3][1], {**PAIRS[3][1], "prompt": "Coffee?"}, "differs from the one inside"),
        (PAIRS[0][1], {"prompt": "Tea?", "chosen": "Yes", "rejected": " "}, '"rejected" is empty'),
        (PAIRS[0][1], {"prompt": "Tea?", "chosen": "Yes"}, '"rejected" is empty'),
        (PAIRS[0][1], {"prompt": "", "chosen": "It is hot", "rejected": "It is cold"}, '"prompt" is empty'),
        (PAIRS[0][1], {"prompt": "Tea?", "chosen": "Yes", "rejected": "Yes"}, "are the same"),
        (PAIRS[0][1], {"prompt": "Tea \ud83d", **PLAIN}, "half of a character"),
        (PAIRS[0][1], {"prompt": [{"role": "chef", "content": "Tea?"}], **PLAIN}, 'the role "chef"'),
        (PAIRS[0][1], {"prompt": [{"role": "user", "content": [{"type": "image"}]}], **PLAIN}, "only text"),
        (PAIRS[-1][1], {**PAIRS[-1][1], "Winner": "3"}, '"Winner" is "3"'),
    ],
)
def test_a_row_that_cannot_be_read_exactly_is_reported_by_number(db, good, bad, reason):
    report = import_data(db, lines(good, bad), "d")
    (skipped,) = report.skipped
    assert (report.added, skipped.row) == (1, 2)
    assert reason in skipped.reason
    assert len(preferences(db)) == 1


def test_mapped_rater_columns_give_a_vote_each_and_keep_odd_answers(db):
    rows = [
        {"task": "Sum", "extra": "1 + 1", "one": True, "two": "", "Ana": 1, "Bo": 0},
        {"task": "Sum", "extra": "", "one": "x", "two": "y", "Ana": "right", "Bo": None},
        {"task": "Sum", "extra": "", "one": "y", "two": "x", "Ana": "a", "Bo": "2"},
    ]
    columns = {"prompt": ["task", "extra"], "a": "one", "b": "two", "winner": ["ana", "bo"]}
    assert import_data(db, lines(*rows), "d", columns=columns, winner_codes="a=1,b=2,tie=0").added == 3
    found = [
        (
            t.prompt.messages[0]["content"],
            v.rater,
            [t.responses[r].text for r in v.shown],
            [[t.responses[r].text for r in tier] for tier in v.ranking],
        )
        for t in threads(db)
        for v in t.votes
    ]
    assert found == [
        ("Sum\n\n1 + 1", "Ana", ["true", ""], [["true"], [""]]),
        ("Sum\n\n1 + 1", "Bo", ["true", ""], [["true", ""]]),
        ("Sum", "Ana", ["x", "y"], [["y"], ["x"]]),
        ("Sum", "Ana", ["y", "x"], [["y"], ["x"]]),
        ("Sum", "Bo", ["y", "x"], [["x"], ["y"]]),
    ]


def test_label_studio_keeps_raters_apart_and_drops_cancelled_annotations(db):
    data = {"prompt": "Tea?", "answer1": "Yes", "answer2": "No"}
    made = [
        annotation(7, "left", lead_time=2.5, created_at="1970-01-01T00:01:00Z"),
        annotation({"email": "ana@example.org"}, "right"),
        annotation(8, "left", was_cancelled=True),
    ]
    import_data(db, lines({"data": data, "annotations": made}, {"data": {**data, "prompt": "Milk?"}}), "d")
    rated, waiting = threads(db)
    assert [vote.rater for vote in rated.votes] == ["annotator-7", "ana@example.org"]
    assert (rated.votes[0].seconds, rated.votes[0].created) == (2.5, 60)
    assert (len(waiting.responses), waiting.votes) == (2, [])


def test_arena_keeps_models_judges_and_both_bad(db):
    battle = {
        "model_a": "m1",
        "model_b": "m2",
        "conversation_a": [*ASKED, YES],
        "conversation_b": [*ASKED, NO],
    }
    rows = [
        {**battle, "judge": "user_1", "winner": "tie (bothbad)"},
        {**battle, "judge": "gpt4_pair", "winner": "tie"},
    ]
    import_data(db, lines(*rows), "d")
    (thread,) = threads(db)
    assert [response.source for response in thread.responses.values()] == ["m1", "m2"]
    assert [(v.rater, v.kind, v.label, len(v.ranking)) for v in thread.votes] == [
        ("user_1", "person", "bad", 1),
        ("gpt4_pair", "scorer", None, 1),
    ]


def test_two_answers_with_no_verdict_are_added_to_be_rated(db):
    report = import_data(db, upload("a.csv", "prompt,answer1,answer2,winner\nTea?,Yes,No,\n"), "d")
    (thread,) = threads(db)
    assert (report.format, len(thread.responses), thread.votes) == ("winner", 2, [])


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("frage,gut,schlecht\nTee?,Ja,Nein\n", "--map prompt=frage --map chosen=gut --map rejected=schlecht"),
        ("frage,chosen,rejected\nSome tea?,I would,I would not\n", "--map prompt=frage ("),
        ("chosen,rejected\nYes,No\n", "--map ROLE=COLUMN"),
        ("prompt,chosen,worse\nTea?,Yes,No\n", "--map rejected=worse"),
        (
            "prompt,good,bad\nTea?,Yes please I would love some,No thanks I have had enough\n",
            "--map chosen=good --map rejected=bad",
        ),
        ("prompt,response1,response2,Ana Li,bo\nTea?,Yes,No,1,b\n", "--map 'winner=Ana Li' --map winner=bo"),
    ],
)
def test_an_unclear_layout_names_the_map_to_give(db, content, advice):
    with pytest.raises(LabError) as refusal:
        import_data(db, upload("a.csv", content), "d")
    assert advice in str(refusal.value)
    assert not datasets.every(db)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"choosen": "x"}, 'Did you mean "chosen"'),
        ({"prompt": "nope"}, 'no column "nope". Its columns are "prompt"'),
        ({"chosen": ["chosen", "rejected"]}, "takes one column"),
        ({"chosen": "chosen", "rejected": "Chosen"}, "mapped twice"),
        ({"label": "x"}, 'has a use for "label"'),
    ],
)
def test_a_wrong_map_is_refused(db, columns, message):
    with pytest.raises(LabError, match=message):
        import_data(db, lines({"prompt": "Tea?", "x": 1, **PLAIN}), "d", columns=columns)


def test_a_map_overrides_names_and_leaves_other_roles_to_be_detected(db):
    import_data(
        db, lines({"prompt": "Tea?", **PLAIN}), "d", columns={"chosen": "rejected", "rejected": "chosen"}
    )
    assert preferences(db) == [(ASKED, "No", "Yes")]


@pytest.mark.parametrize("row", [PAIRS[2][1], PAIRS[4][1], PAIRS[6][1], {"messages": [*LONGER, YES]}])
def test_as_prompts_takes_only_the_prompts(db, row):
    import_data(db, lines(row), "d", kind="prompts")
    assert [(t.prompt.messages, t.responses, t.votes) for t in threads(db)] == [(LONGER, {}, [])]


def test_columns_that_first_appear_far_down_are_not_lost(db):
    rows = [{"instruction": f"Task {number}"} for number in range(600)]
    late = {"instruction": "Tea?", "input": "Now.", "system": "Be brief."}
    import_data(db, lines(*rows, late), "d")
    assert threads(db)[-1].prompt.messages == [system("Be brief."), user("Tea?\n\nNow.")]
    report = import_data(db, lines(*rows, {"instruction": "Tea?", **PLAIN}), "pairs")
    assert (len(preferences(db, "pairs")), len(report.skipped)) == (1, 600)


@pytest.mark.parametrize("typed", ["2", "2.0", "2,0", "2.00", "2E+00", "+2", "\uff12", " B ", "Right."])
def test_a_winner_is_read_however_it_was_typed(db, typed):
    import_data(db, lines({"prompt": "Tea?", "response_a": "No", "response_b": "Yes", "winner": typed}), "d")
    assert [pair[1:] for pair in preferences(db)] == [("Yes", "No")]


@pytest.mark.parametrize("typed", ["1", "1,000", "2E+01", "12"])
def test_a_number_that_is_not_a_winner_is_refused(db, typed):
    with pytest.raises(LabError, match=r"Use a, b, tie|more than one way"):
        import_data(db, lines({"prompt": "?", "response_a": "No", "response_b": "Yes", "winner": typed}), "d")


def test_a_rater_who_is_spelled_in_two_letter_cases_counts_once(db):
    rows = [
        {"prompt": "Tea?", "chosen": "Yes", "rejected": "No", "rater": name} for name in ("ana", "bo", "Ana")
    ]
    assert import_data(db, rows, "d").added == 2
    assert [vote.rater for vote in threads(db)[0].votes] == ["ana", "bo"]


def test_a_row_of_totals_under_a_table_is_reported(db):
    rows = [{"prompt": "Tea?", "a": "Yes", "b": "No", "winner": "a"}, {"prompt": "Total", "a": "", "b": ""}]
    (skipped,) = import_data(db, rows, "d").skipped
    assert (skipped.row, skipped.reason.partition(".")[0]) == (2, "Both answers are empty")
