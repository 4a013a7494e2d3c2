import json

import pytest

import tiny

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def lab_json(cli, voted):
    def run(*words, code=0):
        ended, out, err = cli(*words, "--workspace", voted.path, "--json")
        assert ended == code, err
        return json.loads(out) if code < 2 else err

    return run


def test_the_command_line_wins_over_the_config_file(lab_json, tiny_model, tmp_path):
    (tmp_path / "c.yaml").write_text("dataset: taste\nmax_steps: 9\nlearning_rate: 2e-3\nsamples: 0")
    shown = lab_json("train", "dpo", "--model", tiny_model, "--config", tmp_path / "c.yaml", "max_steps=2")
    assert (shown["status"], shown["step"], shown["config"]["learning_rate"]) == ("finished", 2, 2e-3)
    assert [row["step"] for row in lab_json("metrics", shown["name"]) if row["name"] == "loss"] == [1, 2]


def test_a_failed_run_exits_1_where_it_is_awaited_and_0_where_it_is_looked_at(lab_json, tiny_model, tmp_path):
    (tmp_path / "r.py").write_text("def broken(completions): return 1 / 0")
    reward = f"reward=python:{tmp_path}/r.py:broken"
    failed = lab_json(
        "train", "ppo", "--model", tiny_model, "--dataset", "taste", "--name", "p", reward, code=1
    )
    assert failed["status"] == "failed" and "ZeroDivisionError" in failed["error"]
    for command, code in {"wait": 1, "resume": 1, "show": 0, "stop": 0}.items():
        assert lab_json(command, "p", code=code)["status"] == "failed"
    assert lab_json("delete", "p")["deleted"] and lab_json("runs") == []


def test_a_sweep_runs_its_grid_and_ranks_it(lab_json, tiny_model):
    grid = ["learning_rate=1e-9,1e-2", "max_steps=6", "samples=0", "stop_on=collapse,repetition"]
    result = lab_json("sweep", "sft", "--model", tiny_model, "--dataset", "taste", *grid)
    assert [run["settings"]["learning_rate"] for run in result["runs"]] == [1e-2, 1e-9]


def test_a_pipeline_is_checked_whole_and_skips_what_is_done(lab_json, voted, tiny_model, tmp_path):
    file = tmp_path / "p.yaml"
    text = "dataset: taste\nmax_steps: 1\nstages:\n- {stage: sft, name: a}\n- {stage: dpo, name: b, beta: %s}"
    file.write_text(text % -1)
    assert "stage 2: beta=-1" in lab_json("pipeline", file, f"model={tiny_model}", code=2)
    assert voted.runs() == []
    file.write_text(text % 0.2)
    assert [run["model"] for run in lab_json("pipeline", file, f"model={tiny_model}")["runs"]] == [
        tiny_model,
        "a",
    ]
    ended = voted.run("a")._state.ended
    voted.run("b").delete()
    lab_json("pipeline", file, f"model={tiny_model}")
    assert voted.run("a")._state.ended == ended and voted.run("b").status == "finished"


def test_the_rlhf_recipe_goes_from_votes_to_ppo(lab_json, tiny_model):
    runs = lab_json("pipeline", "rlhf", "dataset=taste", f"model={tiny_model}", "max_steps=4", "samples=0")[
        "runs"
    ]
    assert [(run["stage"], run["status"]) for run in runs] == [
        (s, "finished") for s in ("sft", "reward", "ppo")
    ]
    assert len(lab_json("score", "rlhf-reward", "It is warm", "It is cold")["scores"]) == 2


def test_the_demo_works_out_its_verdict_from_what_it_trains(lab_json, voted, tiny_model, monkeypatch):
    monkeypatch.setattr("lab.api.services.demo._TRAIN_PROMPTS", 8)
    voted.dataset("demo", create=True).add_prompts(["A prompt of the user's own"])
    result = lab_json("demo", "--no-serve", "--model", tiny_model, "--scorer", "shorter")
    assert (result["dataset"], len(result["checks"])) == ("demo-2", 4)
    answers = voted.comparisons()[0].answers().pivot(index="prompt", columns="model", values="text")
    after, before = (answers[model].str.len() for model in result["models"])
    assert result["prompts"] >= 48
    assert result["win_rate"] == pytest.approx((after < before).mean() + (after == before).mean() / 2)
    assert not set(answers.index) & set(voted.dataset("demo-2").votes()["prompt"])


def test_generate_judge_and_chat(lab_json, voted, tiny_model):
    voted.dataset("new", create=True).add_prompts(tiny.PROMPTS[:2], split="train")
    assert lab_json("generate", "new", "--model", tiny_model, "-n", 3, "--max-new-tokens", 5) == {
        "responses": 6,
        "replaced": 0,
        "cut_off": 1,
        "calls": 0,
        "refused": [],
    }
    assert lab_json("judge", "new", "--scorer", "shorter") == {"votes": 2}
    said = lab_json("chat", tiny_model, "Hello", "--max-new-tokens", 5)["messages"]
    assert [turn["role"] for turn in said] == ["user", "assistant"]
