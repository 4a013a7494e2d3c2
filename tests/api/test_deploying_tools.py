"""Saved models that call tools, in transformers, llama-server and Ollama."""

import re
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import families
import runtimes
import tiny
from lab.config.sampling import Sampling
from lab.models.export.formats import LanguageModelExport
from lab.models.export.prompts import Prompts
from lab.types import Answer, ToolCall, no_progress, user_turn, with_tools
from tool_talk import TOOLS, asking, call, calling, logged, result

FIND, BUY = call("find", "c1", thing="tea"), call("buy", "c2", n=2)
ROOM = {"num_ctx": 1024}


@pytest.fixture(scope="module")
def ollama():
    with runtimes.ollama() as server:
        yield server


def saved(tmp_path, template, end, reasoning=False):
    source = Path(families.save(tmp_path / "model", "llama", template, end, {}))
    prompts = Prompts.of(source, reasoning=reasoning)
    export = LanguageModelExport(source, "tiny", prompts, Sampling(), no_progress)
    return prompts, export.write_folder(tmp_path / "saved", "float32").notes


def test_a_model_that_is_taught_tools_calls_them_in_every_runtime(ws, in_process, ollama, tmp_path):
    source = families.save(tmp_path / "model", "llama", "smollm2", "<|im_end|>", {"hidden_size": 64})
    wanted = {"Describe tea": FIND, "Get me two": BUY}
    tiny.add_rows(ws, "agent", [logged(asking(text), calling(made)) for text, made in wanted.items()])
    settings = {"lora": False, "max_steps": 120, "learning_rate": 0.01, "validation_share": 0, "samples": 0}
    run = ws.train("sft", model=source, dataset="agent", add_tools=True, **settings).wait()
    folder, file = run.save(tmp_path / "hf"), run.save(tmp_path / "gguf", format="gguf")
    words, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    ollama.create("agent", folder)
    with runtimes.llama_server(file / "model.gguf") as server:
        for text, made in wanted.items():
            asked = {"messages": user_turn(text), "tools": TOOLS}
            inputs = words.apply_chat_template(
                user_turn(text), TOOLS, add_generation_prompt=True, return_tensors="pt"
            )
            (prompt,), (ids,) = inputs["input_ids"], model.generate(**inputs, do_sample=False)
            served = server.post("/v1/chat/completions", temperature=0, **asked)
            turns = [
                words.parse_response(ids[len(prompt) :], prefix=prompt),
                served["choices"][0]["message"],
                ollama.post("/api/chat", model="agent", options=ROOM | {"temperature": 0}, **asked)[
                    "message"
                ],
            ]
            assert [list(map(ToolCall.of, turn["tool_calls"])) for turn in turns] == [[made]] * 3
            assert served["usage"]["prompt_tokens"] == len(prompt)


@pytest.mark.parametrize(
    ("template", "end", "parallel"),
    [("llama3_2", "<|eot_id|>", False), ("qwen2_5", "<|im_end|>", True), ("qwen3", "<|im_end|>", True)],
)
def test_ollama_gives_the_labs_prompt_but_for_the_spaces_in_json(ollama, tmp_path, template, end, parallel):
    prompts, _ = saved(tmp_path, template, end)
    ollama.create(template, tmp_path / "saved")
    calls = (FIND, BUY) if parallel else (FIND,)
    turns = [
        *user_turn("Hi"),
        calling(*calls, text="Wait.").message,
        *(result('"Found"', c.id) for c in calls),
    ]
    longer = [{"role": "system", "content": "Be brief"}, *turns, Answer("Done").message, *user_turn("More?")]
    for talk in (turns[:1], turns, longer):
        messages = prompts.format.tools.turns(talk)
        shown = ollama.post(
            "/api/chat", model=template, messages=messages, tools=TOOLS, options=ROOM, _debug_render_only=True
        )
        theirs, ours = (
            re.sub(r"(?<=[{\[:,])\s+|\s+(?=[}\]])", "", text.removeprefix(prompts.bos))
            for text in (shown["_debug_info"]["rendered_template"], prompts.text(with_tools(talk, TOOLS)))
        )
        assert theirs == ours


def test_a_modelfile_that_cannot_give_a_models_tools_says_so_and_offers_none(tmp_path):
    _, notes = saved(tmp_path, "gptoss", "<|return|>")
    assert any("The Modelfile has no tools" in note for note in notes)
    assert ".Tools" not in (tmp_path / "saved" / "Modelfile").read_text()


def test_ollama_knows_that_a_model_saved_with_reasoning_thinks(ollama, tmp_path):
    saved(tmp_path, "qwen3", "<|im_end|>", reasoning=True)
    ollama.create("thinker", tmp_path / "saved")
    assert {"thinking", "tools"} <= set(ollama.post("/api/show", model="thinker")["capabilities"])
    shown = ollama.post("/api/chat", model="thinker", messages=user_turn("Hi"), _debug_render_only=True)
    assert shown["_debug_info"]["rendered_template"].endswith("assistant\n")
