"""Comparisons among runs, prompted models, endpoints and imported answers."""

import json
import math
from pathlib import Path

import pytest

import tiny
from chat_server import completion, kind_judge, kind_model, serving
from lab.api.services.rating import RaterRequest, Rating
from lab.api.services.registry import Registry
from lab.errors import LabError
from lab.models import language
from lab.types import Notice

PROMPTS = [f"Describe thing {n}" for n in range(12)]


@pytest.fixture
def server():
    with serving(kind_model) as running:
        yield running


def add_logs(ws, source, answer, prompts=PROMPTS):
    rows = [{"prompt": prompt, "response": f"{answer} {prompt[-2:].strip()}"} for prompt in prompts]
    return tiny.add_rows(ws, "d", rows, split="test", kind="responses", source_name=source)


def test_people_vote_blind_on_a_run_a_prompted_base_an_endpoint_and_logs(
    voted, train, tiny_model, server, tmp_path
):
    run = train("dpo", name="ours", max_steps=2)
    Registry(voted).register("model", "polite", tiny_model, "Be kind")
    add_logs(voted, "march", "Cold and dull")
    models = "ours", "polite", server.model, "answers:march"
    arena = voted.compare(*models, dataset="d", max_new_tokens=6)
    endpoint = arena.models[2]
    assert arena.models == ["ours", "polite", endpoint, "answers:march"] and endpoint.startswith("kind#")
    assert arena.to_dict()["checked_against"] == Path(tiny_model).name  # Not the prompted one.

    rating, shown = Rating(voted), []
    while item := rating.desk("ana", RaterRequest(), arena=True).item:
        shown.append(repr(item))
        ranks = [("Cold and dull" in a.text) - ("Warm and lovely" in a.text) + 1 for a in item.answers]
        rating.desk("ana", RaterRequest(action="vote", token=item.token, ranks=ranks), arena=True)
    assert not any(
        name in text for text in shown for name in ("'ours'", "polite", "kind#", "march", "Be kind")
    )
    done = voted.comparison(arena.name)
    ranked = list(done.leaderboard()["model"])
    assert (ranked[0], ranked[-1]) == (endpoint, "answers:march")
    assert "ours wins 50%" in done.to_dict()["against_prompting"]

    card = (run.save(tmp_path / "saved") / "README.md").read_text()
    report = done.save_report(tmp_path / "report.html").read_text()
    assert "answers:march" in card and ">nan<" not in report
    for text in (card, report, json.dumps(done.to_dict()), repr(done)):
        assert "127.0.0.1" not in text and f":{server.server_port}" not in text


def test_a_registered_system_prompt_replaces_the_datasets_and_follows_a_prompts_own(ws, server):
    data = ws.dataset("d", create=True)
    data.add_prompts(
        ["Hi", [{"role": "system", "content": "Facts."}, {"role": "user", "content": "Well?"}]], split="test"
    )
    data.configure(system="Old.")
    Registry(ws).register("model", "better", server.model, "New.")
    ws.compare("better", server.model, dataset="d", scorer="shorter")
    sent = {tuple(turn["content"] for turn in request["messages"]) for request in server.requests}
    assert sent >= {("New.", "Hi"), ("Facts.\n\nNew.", "Well?"), ("Old.", "Hi"), ("Facts.", "Well?")}


def test_a_local_model_answers_differently_under_its_registered_system_prompt(ws, tiny_model, cli):
    assert (
        cli("register", "model", "polite", tiny_model, "--system", "Be kind", "--workspace", ws.path)[0] == 0
    )
    chat = "Describe tea", "--workspace", ws.path, "--max-new-tokens", 30, "--temperature", 0.05
    assert cli("chat", "polite", *chat) == cli("chat", tiny_model, "--system", "Be kind", *chat)
    assert cli("chat", "polite", *chat)[1] != cli("chat", tiny_model, *chat)[1]


def test_a_system_prompt_is_refused_where_it_would_do_nothing(ws, tiny_gpt2):
    for kind, spec in [("model", tiny_gpt2), ("model", "answers:logs"), ("scorer", "shorter")]:
        with pytest.raises(LabError, match="system prompt"):
            Registry(ws).register(kind, "name", spec, "Be kind")


def test_a_refused_prompt_is_left_out_for_every_model_and_reported(ws, server, tmp_path):
    add_logs(ws, "march", "Cold")
    server.respond = lambda r: (
        completion("", "content_filter") if r["messages"][0]["content"] == PROMPTS[3] else kind_model(r)
    )
    result = ws.compare(server.model, "answers:march", dataset="d", scorer=tiny.kindness)
    assert (result.prompts, result.win_rate) == (11, 1)
    (refused,) = ws.comparison(result.name).to_dict()["refused"]
    assert refused == {
        "prompt": PROMPTS[3],
        "model": result.models[0],
        "reason": "stopped by a content filter",
    }
    assert "1 test prompt" in result.warnings[0]
    assert "stopped by a content filter" in result.save_report(tmp_path / "report.html").read_text()


def test_an_endpoint_that_refuses_every_prompt_makes_no_comparison(ws, server):
    add_logs(ws, "march", "Cold")
    server.respond = lambda request: (400, "The maximum context length is 8 tokens.")
    with pytest.raises(LabError, match=r"left no test prompt to compare on.*context length"):
        ws.compare(server.model, "answers:march", dataset="d")
    assert not ws.comparisons()


def test_the_calls_of_models_probes_and_judge_are_all_announced_and_none_is_made_twice(ws, server):
    ws.dataset("d", create=True).add_prompts(PROMPTS, split="test")
    said = []
    with serving(lambda r: completion(f"Cold {r['seed']}")) as rival, serving() as judge:
        judge.reply = lambda question: f"It is warmer. Verdict: {kind_judge(question)}"
        for _ in range(2):
            result = ws.compare(
                server.model, rival.model, dataset="d", scorer=f"{judge.spec}&version=june", name="twice",
                progress=lambda what, *_: said.append(what) if isinstance(what, Notice) else None,
            )  # fmt: skip
    assert [len(one.requests) for one in (server, rival, judge)] == [12 + 128, 12 + 128, 24]
    assert said[0].count("140 calls") == 2 and "up to 24 calls" in said[0]
    assert said[1].count("Made 140 calls") == 2 and "Made 24 calls" in said[1]
    assert said[2].count("no calls") == 3 and result.to_dict()["calls"] == 0
    first, second = result.models
    assert set(result.answers()["reason"]) == {
        f"With {first} as A and {second} as B: It is warmer. Verdict: A"
    }


def test_imported_answers_are_compared_on_the_prompts_that_they_cover(ws, server):
    ws.dataset("d", create=True).add_prompts(PROMPTS, split="test")
    add_logs(ws, "march", "Cold", PROMPTS[:9])
    result = ws.compare(server.model, "answers:march", dataset="d", scorer=tiny.kindness).to_dict()
    assert result["prompts"] == len(server.requests) == 9
    assert "cover 9 of 12" in " ".join(result["notes"]) and "cannot be asked the probes" in " ".join(
        result["notes"]
    )
    assert [check["name"] for check in result["checks"]] == ["relevance", "ending", "repetition"]
    assert math.isnan(result["forgetting"][1]["perplexity"])


def test_more_answers_from_a_source_keep_its_arena_and_other_answers_start_a_new_one(ws):
    add_logs(ws, "march", "Cold")
    add_logs(ws, "april", "Warm", PROMPTS[:6])
    first = ws.compare("answers:april", "answers:march", dataset="d")
    add_logs(ws, "april", "Warm", PROMPTS[6:])
    assert ws.compare("answers:april", "answers:march", dataset="d").name == first.name
    ws._db.execute("UPDATE responses SET text = 'Lovely' || id WHERE source = 'april'")
    again = ws.compare("answers:april", "answers:march", dataset="d")
    assert again.name != first.name and again.answers()["text"][0].startswith("Lovely")


def test_an_unknown_source_and_one_with_no_test_prompts_are_refused(ws):
    add_logs(ws, "march", "Cold")
    rows = [{"prompt": "For training", "response": "Fine"}]
    tiny.add_rows(ws, "d", rows, kind="responses", source_name="april")
    with pytest.raises(LabError, match='Did you mean "march"'):
        ws.compare("answers:marhc", "answers:april", dataset="d")
    with pytest.raises(LabError, match="--split test"):
        ws.compare("answers:march", "answers:april", dataset="d")


def test_a_run_from_a_registered_name_and_its_clone_keep_that_system_prompt(voted, tiny_model, monkeypatch):
    monkeypatch.setattr("lab.runs.control.launch", lambda folder, devices: folder.update(status="stopped"))
    voted.dataset("taste").configure(system="Old.")
    Registry(voted).register("model", "polite", tiny_model, "Be kind")
    run = voted.train("dpo", model="polite", dataset="taste")
    specs = [one._folder.spec() for one in (run, run.clone(), run.clone(model=tiny_model))]
    assert [(spec.model, spec.system) for spec in specs] == [
        (tiny_model, s) for s in ("Be kind", "Be kind", "Old.")
    ]


def test_a_registered_judge_as_a_reward_gets_the_guidelines(voted, train):
    voted.dataset("taste").configure(guidelines="Warmth counts.")
    with serving() as judge:
        Registry(voted).register("model", "strong", judge.model)
        run = train("grpo", reward="llm:strong", max_steps=1, max_completion_length=4, validation_share=0)
    assert run.status == "finished" and all("Warmth counts." in str(request) for request in judge.requests)
    assert judge.requests and "127.0.0.1" not in str(run.metrics())


def test_a_comparison_loads_each_models_weights_once(voted, tiny_model, monkeypatch):
    loaded, load = [], language.load_model
    monkeypatch.setattr(language, "load_model", lambda source, _: loaded.append(source) or load(source))
    Registry(voted).register("model", "polite", tiny_model, "Be kind")
    voted.compare("polite", tiny_model, dataset="taste", max_new_tokens=2)
    assert loaded == [tiny_model]


def test_a_run_keeps_a_registered_system_prompt_in_its_data_its_verdict_and_its_modelfile(
    voted, train, tiny_model, tmp_path
):
    turns = [{"role": "system", "content": "Facts."}, {"role": "user", "content": "Well?"}]
    tiny.add_rows(voted, "taste", [{"prompt": turns, "chosen": "Warm", "rejected": "Cold"}]).configure(
        system="Old."
    )
    Registry(voted).register("model", "polite", tiny_model, "Be kind")
    run = train("dpo", model="polite", max_steps=1, validation_share=0)
    assert "Facts.\\n\\nBe kind" in (run._folder.data / "train.jsonl").read_text()
    result = voted.compare(run, "polite", dataset="taste", scorer="shorter", max_new_tokens=3).to_dict()
    assert (result["checked_against"], result["against_prompting"]) == ("polite", None)
    modelfile = (run.save(tmp_path / "saved") / "Modelfile").read_text()
    assert "Be kind" in modelfile and "Old." not in modelfile and "num_predict 3" in modelfile


def test_a_verdict_leaves_out_the_pairs_that_its_judge_refused_and_says_so(ws):
    add_logs(ws, "march", "Cold")
    add_logs(ws, "april", "Warm")
    with serving(lambda r: completion("A", "content_filter" if "thing 3" in str(r) else "stop")) as judge:
        result = ws.compare("answers:april", "answers:march", dataset="d", scorer=judge.spec)
    assert any("no opinion on 1 of" in note for note in result.to_dict()["notes"])
