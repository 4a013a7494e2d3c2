"""A new job never gets the answers of a model that used to stand behind the same name."""

import shutil

import pytest

import tiny
from chat_server import completion, kind_judge, serving
from lab.errors import LabError
from lab.types import Notice

PROMPTS = [f"Describe thing {n}" for n in range(12)]


def saying(text):
    return lambda request: completion(text)


@pytest.fixture
def server():
    with serving(saying("Warm and lovely")) as running:
        yield running


@pytest.fixture
def compare(ws, server):
    """The endpoint against a log. `said` lists the notices."""
    rows = [{"prompt": prompt, "response": "So so"} for prompt in PROMPTS]
    tiny.add_rows(ws, "d", rows, split="test", kind="responses", source_name="march")

    def run(options="", scorer=tiny.kindness, **more):
        def tell(what, *_):
            run.said += [what] if isinstance(what, Notice) else []

        run.said = []
        model = server.model + options
        return ws.compare(model, "answers:march", dataset="d", scorer=scorer, progress=tell, **more)

    return run


def test_the_same_command_after_a_redeploy_judges_the_new_model(ws, server, compare):
    before = compare()
    server.respond = saying("Cold and dull")
    after = compare()
    assert (before.win_rate, after.win_rate) == (1, 0) and after.name != before.name
    assert ws.comparison(before.name).win_rate == 1
    assert "began to ask kind#" in " ".join(after.to_dict()["notes"])


def test_the_probes_are_asked_afresh_too(ws, server):
    ws.dataset("d", create=True).add_prompts(PROMPTS, split="test")
    with serving(saying("Cold")) as rival:
        for _ in range(2):
            ws.compare(server.model, rival.model, dataset="d", scorer="shorter")
    assert len(server.requests) == 2 * (12 + 128)


def test_an_interrupted_comparison_pays_for_nothing_twice_and_says_that_it_carries_on(server, compare):
    server.mishaps = [completion("Warm")] * 5 + [(401, "no")]
    with pytest.raises(LabError, match="401"):
        compare("&concurrency=1")
    assert compare().to_dict()["calls"] == 7
    assert any("begun before" in notice for notice in compare.said)


def test_a_new_name_leaves_an_interrupted_comparisons_answers_behind(server, compare):
    server.mishaps = [completion("Warm")] * 5 + [(401, "no")]
    with pytest.raises(LabError, match="401"):
        compare("&concurrency=1")
    server.respond = saying("Cold and dull")
    assert compare(name="afresh").win_rate == 0


def test_an_arena_that_is_named_again_gains_new_prompts_and_pays_only_for_those(ws, compare):
    arena = compare(scorer=None)
    rows = [{"prompt": "One more", "response": "So so"}]
    tiny.add_rows(ws, "d", rows, split="test", kind="responses", source_name="march")
    again = compare(scorer=None, name=arena.name)
    assert (len(ws.comparisons()), len(again.answers()), again.to_dict()["calls"]) == (1, 26, 1)
    assert any("needs a new comparison" in notice for notice in compare.said)


def test_answers_under_a_version_label_are_shared_between_comparisons(server, compare):
    for scorer in (tiny.kindness, "shorter"):
        compare("&version=june", scorer)
    assert len(server.requests) == 12


def test_a_mended_server_is_asked_again_after_it_filtered_everything(server, compare):
    server.mishaps = [completion("", "content_filter")] * 12
    with pytest.raises(LabError, match="left no test prompt"):
        compare()
    assert compare().win_rate == 1


def test_generating_after_a_redeploy_gets_the_new_models_answers(ws, server):
    for dataset, text in (("before", "Warm"), ("after", "Cold")):
        server.respond = saying(text)
        (data := ws.dataset(dataset, create=True)).add_prompts(PROMPTS[:2], split="train")
        data.generate(server.model, 1)
        assert set(data.responses()["text"]) == {text}


def test_a_redeployed_judge_is_asked_afresh(ws):
    for source, text in (("kind", "It is warm"), ("rude", "It is cold")):
        rows = [{"prompt": prompt, "response": text} for prompt in PROMPTS]
        tiny.add_rows(ws, "d", rows, split="test", kind="responses", source_name=source)
    tiny.add_rows(ws, "votes", [{"prompt": "Tea?", "chosen": "It is warm", "rejected": "It is cold"}])

    def opinions():
        verdict = ws.compare("answers:kind", "answers:rude", dataset="d", scorer=judge.spec)
        grade = ws.score(judge.spec, "Tea?", ["It is warm"])[0]
        return verdict.win_rate, ws.evaluate(judge.spec, "votes").accuracy, grade

    with serving() as judge:
        assert opinions() == (1, 1, 6)
        judge.reply = lambda question: {"A": "B", "B": "A"}.get(kind_judge(question), "1")
        assert opinions() == (0, 0, 1)


@pytest.fixture
def push(tmp_path, monkeypatch):
    """Makes a folder the newest commit of the hub model team/model."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub/models--team--model"
    (repository / "refs").mkdir(parents=True)

    def push(commit, source):
        shutil.copytree(source, repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit)

    return push


def test_a_run_is_checked_against_the_commit_that_it_started_from(ws, tiny_model, tmp_path, push):
    data = tiny.add_rows(ws, "d", [{"prompt": p, "response": "Warm"} for p in PROMPTS[4:]], split="train")
    data.add_prompts(PROMPTS[:4], split="test")
    push("a" * 40, tiny_model)
    ws.train("sft", model="team/model", dataset="d", name="tuned", max_steps=1, samples=0).wait()
    push("b" * 40, tiny.save_model(tmp_path / "newer", "qwen2"))
    for rival in ("team/model", tiny_model):
        found = ws.compare("tuned", rival, dataset="d", scorer="shorter", max_new_tokens=6)
        assert "team/model answered as of its commit aaaaaaa." in found.to_dict()["notes"]


def test_an_updated_hub_model_answers_afresh_except_in_a_comparison_that_is_named_again(
    ws, tiny_model, tmp_path, push
):
    newer, data = tiny.save_model(tmp_path / "newer", "qwen2"), ws.dataset("d", create=True)
    data.add_prompts(PROMPTS[:4], split="test")

    def compare(**more):
        found = ws.compare("team/model", tiny_model, dataset="d", scorer="shorter", max_new_tokens=6, **more)
        return found, found.answers().groupby("prompt")["text"].nunique().max() > 1

    push("a" * 40, tiny_model)
    first, differ = compare()
    assert not differ and compare()[0].name == first.name
    push("b" * 40, newer)
    second, differ = compare()
    assert differ and second.name != first.name and "commit bbbbbbb" in " ".join(second.to_dict()["notes"])
    assert len(list(ws.path.glob("cache/probes/*"))) == 3
    data.add_prompts(PROMPTS[4:], split="test")
    extended, differ = compare(name=first.name)
    assert (extended.prompts, differ) == (12, False)
