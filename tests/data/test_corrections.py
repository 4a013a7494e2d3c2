"""What a later judge, file or system prompt does to what is already there."""

import unicodedata

import pytest

import tiny
from lab.analysis.verdicts.contamination import caveats
from lab.data.importing import sheet_datasets
from lab.errors import LabError
from lab.store import datasets
from lab.types import user_turn
from rate_app import add_dataset, exported


def winners(ws):
    return [row["chosen"][0]["content"] for row in exported(ws, "d", "pairs")]


def test_scorers_count_only_on_pairs_that_no_person_has_judged(ws):
    add_dataset(ws, "d", {"judged": ["short", "much longer"], "open": ["tiny", "lengthy one"]})
    data = ws.dataset("d")
    data.vote(1, "much longer", "short")
    data.judge("shorter")
    data.judge(lambda completions: [-len(text) for text in completions])
    assert winners(ws) == ["much longer", "tiny"]


def test_a_corrected_file_replaces_the_same_raters_votes_and_says_so(ws):
    def add(better, worse, rater="ana"):
        rows = [{"prompt": f"p{n}", "chosen": better, "rejected": worse, "rater": rater} for n in range(3)]
        return tiny.add_rows(ws, "d", rows).last_import

    add("x", "y")
    assert add("y", "x").sentence.endswith("3 added. Earlier votes replaced by the same rater's new ones: 3.")
    assert winners(ws) == ["y"] * 3
    assert (add("y", "x").added, add("x", "y").replaced, add("x", "y").added) == (0, 3, 0)
    assert winners(ws) == ["x"] * 3
    assert add("y", "x", "bo").replaced == 0 and ws.dataset("d").counts.votes == 6


def test_a_files_own_votes_on_one_pair_all_stand_and_an_older_vote_replaces_nothing(ws):
    both = [{"prompt": "p", "chosen": a, "rejected": b} for a, b in ("xy", "yx")]
    for _ in range(2):
        assert tiny.add_rows(ws, "both", both).counts.votes == 2
    add_dataset(ws, "d", {"p": ["x", "y"]})
    add_dataset(ws, "old", {"p": ["x", "y"]})
    ws.dataset("old").vote(ws.dataset("old").prompts()["prompt_id"][0], "x", "y")
    ws.dataset("d").vote(ws.dataset("d").prompts()["prompt_id"][0], "y", "x")
    ws.import_file(ws.dataset("old").export(ws.path.parent / "old.jsonl", "votes"), "d")
    assert winners(ws) == ["y"]


@pytest.mark.parametrize("column", ["winner", "preference"])
def test_a_second_sheet_with_no_rater_replaces_no_vote_unasked(ws, column):
    def add(side, **options):
        return tiny.add_rows(ws, "d", [{"prompt": "p", "a": "x", "b": "y", column: side}], **options)

    data = add("a")
    with pytest.raises(LabError, match=r"would replace 1 vote .* --rater NAME .* --replace"):
        add("b")
    assert (winners(ws), len(data.imports())) == (["x"], 1)
    assert add("b", replace=True).last_import.replaced == 1 and winners(ws) == ["y"]
    assert add("a", rater="bo").last_import.replaced == 0 and data.counts.votes == 2


def test_a_sheet_is_known_by_its_answers_whatever_it_and_its_dataset_are_called(ws, tmp_path):
    add_dataset(ws, "d", {"p": ["x", "y"]})
    add_dataset(ws, "other", {"p": ["x", "z"]})
    sheet = ws.dataset("d").export(tmp_path / "filled in.csv", "sheet")
    ws.dataset("d").rename("support")
    assert sheet_datasets(ws._db, sheet) == ["support"]
    assert sheet_datasets(ws._db, ws.dataset("support").export(tmp_path / "all.csv", "responses")) == []


def under(system, question):
    return [{"role": "system", "content": system}, *user_turn(question)]


def test_the_split_ignores_system_turns_and_unicode_forms():
    for question in (f"Café number {n}?" for n in range(40)):
        forms = (
            user_turn(question),
            under("Be kind.", question),
            user_turn(unicodedata.normalize("NFD", question)),
        )
        assert len(set(map(datasets.split_of, forms))) == 1


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_question_keeps_its_stored_split_under_another_system_prompt(ws, split):
    data = ws.dataset("d", create=True)
    data.add_prompts([under("Be kind.", text) for text in tiny.PROMPTS], split=split)
    assert data.add_prompts([under("Be kind and brief.", text) for text in tiny.PROMPTS]) == len(tiny.PROMPTS)
    assert set(data.prompts()["split"]) == {split}


def test_the_leak_check_ignores_system_turns(voted, build):
    run = build("dpo").job.folder
    seen = voted.dataset("taste").prompts().query("split == 'train'")["prompt"][:5]
    voted.dataset("other", create=True).add_prompts([under("Be kind.", text) for text in seen], split="test")
    prompts = list(datasets.prompts(voted._db, datasets.get(voted._db, "other").id))
    assert "trained on 5 of these 5 test prompts" in caveats([run], prompts, None).warnings[0]
