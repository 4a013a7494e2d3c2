import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM

import tiny
from chat_server import serving
from lab.errors import LabError
from lab.load import load_scorer
from lab.scoring.llm import Question
from lab.scoring.scorer import AnswerPair
from lab.types import Answer, Prompt, no_progress, user_turn

PROMPT, KIND, RUDE = user_turn("Describe tea"), Answer("It is warm"), Answer("It is cold and dull")


@pytest.fixture(scope="module")
def roomy_model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("judge"), max_position_embeddings=1024)


def test_a_local_judge_reads_its_choice_from_the_next_token(tmp_path, roomy_model):
    tokenizer = AutoTokenizer.from_pretrained(roomy_model)
    inputs = tokenizer.apply_chat_template(
        user_turn("A or B?"), add_generation_prompt=True, return_tensors="pt"
    )
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(roomy_model)(**inputs).logits[0, -1]
    expected = logits[tokenizer.convert_tokens_to_ids(["A", "B"])].softmax(0).tolist()
    chooser = load_scorer(tmp_path, f"llm:{roomy_model}")
    (said,) = chooser.choose([Question("A or B?", PROMPT)], "AB", no_progress)
    assert said.value == pytest.approx(expected[1]) and f"{max(expected):.0%}" in said.reason


def test_a_local_judge_gives_the_same_opinion_whichever_answer_comes_first(tmp_path, roomy_model, caplog):
    judge = load_scorer(tmp_path, f"llm:{roomy_model}")
    pairs = map(AnswerPair, [Prompt(1, PROMPT, "test")] * 3, [KIND, RUDE, KIND], [RUDE, KIND, KIND])
    given, swapped, same = (said.value for said in judge.margins(list(pairs)))
    assert given == pytest.approx(-swapped) and given != 0 and same == 0
    grades = judge.score([PROMPT] * 2, [KIND, RUDE])
    assert grades[0] != grades[1] and all(1 < grade < 9 for grade in grades)
    assert not caplog.text


def test_a_local_judge_casts_no_vote_on_what_it_cannot_read_whole(ws, roomy_model, caplog):
    rows = [{"prompt": prompt, "chosen": KIND.text, "rejected": RUDE.text} for prompt in ("Tea?", "?" * 2000)]
    data = tiny.add_rows(ws, "d", rows)
    assert data.judge(f"llm:{roomy_model}") == 1
    assert set(data.votes().query("kind == 'scorer'")["prompt"]) == {"Tea?"}
    assert "2 of 4 questions" in caplog.text and "longer than its 1,024 tokens" in caplog.text


def test_a_local_judge_is_not_asked_the_same_thing_twice(ws, roomy_model, monkeypatch):
    first = ws.score(f"llm:{roomy_model}", "Describe tea", ["It is warm"])
    monkeypatch.setattr(LlamaForCausalLM, "forward", lambda *_, **__: pytest.fail("It was asked again."))
    assert ws.score(f"llm:{roomy_model}", "Describe tea", ["It is warm"]) == first


def test_a_model_with_no_chat_template_cannot_judge(tmp_path, tiny_gpt2):
    with pytest.raises(LabError, match="no chat template"):
        load_scorer(tmp_path, f"llm:{tiny_gpt2}")


def test_the_criteria_reach_the_judge_as_they_were_typed(tmp_path):
    with serving() as server:
        judge = load_scorer(tmp_path, f"{server.spec}&criteria=good C++ {{style}}%26 short&timeout=30")
        assert judge.score([PROMPT], [KIND]) == [6]
    assert "good C++ {style}& short" in server.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "names no model"),
        ("?model=m&timeout=soon", "number of seconds"),
        ("?model=m&critera=short", 'Did you mean "criteria"'),
    ],
)
def test_a_badly_written_judge_is_refused(tmp_path, options, message):
    with serving() as server, pytest.raises(LabError, match=message):
        load_scorer(tmp_path, f"llm:{server.address}{options}")


def test_a_run_keeps_its_rubric_and_shows_no_address(train, tmp_path):
    (rubric := tmp_path / "rubric.md").write_text("Be warm.")
    with serving() as server:
        run = train("grpo", reward=f"{server.spec}&rubric={rubric}", max_steps=1, max_completion_length=4)
        rubric.unlink()
        server.requests.clear()
        assert run.clone().status == "finished"
    assert server.requests and all("Be warm." in str(request["messages"]) for request in server.requests)
    assert "127.0.0.1" not in (run._folder.path / "run.json").read_text()
