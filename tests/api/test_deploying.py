"""Saved models in the real runtimes: llama-server, Ollama and transformers 4."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from gguf import GGUFReader
from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers import AutoModelForCausalLM

import families
import lab
import runtimes
import served
import tiny
from lab import worker
from lab.api.services.exports import Exports
from lab.config.export import Export
from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.models.export import gguf_file, vocabulary
from lab.models.export.formats import LanguageModelExport
from lab.models.export.prompts import Prompts
from lab.runs import control
from lab.store import registry
from lab.types import Answer, Example, no_progress, user_turn

PROMPTS = [f"{text}, what's (1234)?" if n % 2 else text for n, text in enumerate(tiny.PROMPTS[::3])]
SYSTEM = 'Say "{{ café }}" \\ briefly.\n\nPARAMETER stop "It"'
_SHAPE = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "vocab_size": 448}
_LLAMA_3 = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_type": "llama3"}
# Each is its family as it is shipped, with its pre-tokenizer. All have grouped keys and a padded vocabulary.
MODELS = {
    "Llama": (
        "llama-bpe",
        {
            "tie_word_embeddings": True,
            "rope_parameters": {**_LLAMA_3, "rope_theta": 5e3, "original_max_position_embeddings": 64},
        },
    ),
    "Qwen2.5": ("qwen2", {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
    "Qwen3": ("qwen2", {"head_dim": 32, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
}

_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
_ANSWER = {"role": "assistant", "content": "It is warm"}
CONVERSATIONS = [
    [*user_turn("Describe tea"), _ANSWER, *user_turn("And 雨?\n\n  1234")],
    [{"role": "system", "content": "Be brief."}, _ANSWER, *user_turn("Why?")],
]
IN_VERSION_4 = """
import json, sys, transformers

assert transformers.__version__.startswith("4.57")
folders, turns = json.load(sys.stdin)
found = []
for folder in folders:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"add_generation_prompt": True, "return_dict": True, "return_tensors": "pt"}
    inputs = tokenizer.apply_chat_template(turns, **options)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    output = model.generate(**inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True)
    found.append([inputs["input_ids"][0].tolist(), output.logits[0][0].tolist()])
print(json.dumps(found))
"""


def export_of(source, system=""):
    return LanguageModelExport(source, "tiny", Prompts.of(source, system), Sampling(), no_progress)


def save_taught(path, family):
    """A model that names the prompt's subject in a long answer, and then stops."""
    pre_tokenizer, changes = MODELS[family]
    kind, template, end, _ = families.FAMILIES[family]
    source = families.save(path, kind, template, end, {**_SHAPE, **changes})
    core = Tokenizer.from_file(file := f"{source}/tokenizer.json")
    core.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(vocabulary.SPLITS[pre_tokenizer]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    core.save(file)
    renderer, ending = Prompts.of(Path(source), SYSTEM), " ".join(tiny.GOOD + tiny.BAD)
    answers = [Answer(f"It is {text.split()[-1]} and {ending}.") for text in tiny.PROMPTS[::3]]
    rows = [renderer.render(user_turn(p), [a], 1000)[0] for p, a in zip(PROMPTS, answers, strict=True)]
    width = max(len(row.ids) for row in rows)
    ids = torch.tensor([[*row.ids, *[0] * (width - len(row.ids))] for row in rows])
    labels = torch.full_like(ids, -100)
    for own, row in zip(labels, rows, strict=True):
        own[len(row.prompt) : len(row.ids)] = torch.tensor(row.answer)
    model = AutoModelForCausalLM.from_pretrained(source)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=120)
    for step in range(120):
        model(input_ids=ids[step % 4 :: 4], labels=labels[step % 4 :: 4]).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(source)
    return source


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploying")
    ws = lab.Workspace(folder / "workspace")
    tiny.add_rows(ws, "taste", [{"prompt": prompt, "completion": "It is warm"} for prompt in PROMPTS[:4]])
    ws.dataset("taste").configure(system=SYSTEM)
    settings = {"dataset": "taste", "max_steps": 1, "samples": 0, "lora": False}

    def launch_in_process(run, devices):
        run.update(devices=devices)
        worker.work(run)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(control, "launch", launch_in_process)
        return {
            name: ws.train("sft", model=save_taught(folder / name, name), name=name, **settings)
            for name in MODELS
        }


@pytest.fixture(scope="module")
def ollama():
    with runtimes.ollama() as server:
        yield server


@pytest.fixture
def llama_cpp(monkeypatch):
    """Installed, as far as saving can tell."""
    monkeypatch.setenv("PATH", str(Path(runtimes.program("llama-server")).parent), prepend=os.pathsep)


@pytest.mark.parametrize("family", MODELS)
def test_llama_server_and_ollama_answer_as_the_lab_does(runs, ollama, llama_cpp, tmp_path, family):
    run = runs[family]
    cases = served.expected(run, PROMPTS)
    assert len(cases) == 20 and all(len(case.start) == served.FIRST for case in cases)
    assert len({case.start_text for case in cases}) > 1
    file, folder = run.save(tmp_path / "gguf", format="gguf"), run.save(tmp_path / "hf")
    assert "In llama.cpp it gives the lab's prompt tokens" in (file / "README.md").read_text()
    with runtimes.llama_server(file / "model.gguf") as server:
        found = [served.by_llama_server(server, cases)]
        # The server fails on a token that is part of a character, so it is made to draw a letter.
        letter = server.post("/completion", prompt="It", n_predict=1, logit_bias=[["a", 1000]])
    assert letter["content"] == "a"
    defaults = letter["generation_settings"]
    assert [defaults[name] for name in ("temperature", "top_p", "top_k", "min_p")] == pytest.approx(
        [0.9, 0.95, 0, 0]
    )
    prompts = Prompts.of(run._folder.model)
    for saved in (file, folder):
        ollama.create(saved.name, saved)
        found.append(served.by_ollama(ollama, saved.name, cases))
        for turns in CONVERSATIONS:
            greedy = {"num_predict": 1, "temperature": 0}
            read = ollama.post("/api/chat", model=saved.name, messages=turns, options=greedy)
            assert read["prompt_eval_count"] == len(prompts.prompt_ids(turns))
            shown = ollama.post("/api/chat", model=saved.name, messages=turns, _debug_render_only=True)
            assert shown["_debug_info"]["rendered_template"].removeprefix(prompts.bos) == prompts.text(
                turns
            ).removeprefix(prompts.bos)
    assert [(counts.prompts, counts.stopped, counts.same_start >= 18) for counts in found] == [
        (20, 20, True)
    ] * 3
    assert (folder / "ollama.gguf").exists() == (family == "Qwen3")


def test_q8_0_quantises_every_matrix_and_passes_its_check(runs, llama_cpp, cli, tmp_path):
    here = "--workspace", runs["Qwen3"]._db.root
    code, out, _ = cli("save", "Qwen3", tmp_path / "q8", "--format", "gguf", "--quantize", "q8_0", *here)
    assert code == 0 and "In llama.cpp" in out
    tensors = GGUFReader(tmp_path / "q8" / "model.gguf").tensors
    assert {(len(t.shape), t.tensor_type.name) for t in tensors} == {(1, "F32"), (2, "Q8_0")}


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"chat": False, "attention_bias": True, "head_dim": 16, "intermediate_size": 48}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}}),
        ("qwen3", {"rope_parameters": {**_YARN, "rope_theta": 100.0}, "head_dim": 16}),
    ],
    ids=["base model with biases", "linear", "yarn"],
)
def test_other_shapes_pass_the_check(llama_cpp, tmp_path, kind, changes):
    source = Path(tiny.save_model(tmp_path / "model", kind, initializer_range=0.2, **changes))
    assert "In llama.cpp" in export_of(source).write_gguf(tmp_path, "f16").check


@pytest.mark.parametrize(
    ("module", "name", "fault", "message"),
    [
        (gguf_file, "_interleaved", lambda weight, head_dim: weight, "log-probabilities are"),
        (
            gguf_file,
            "ROPE_INIT_FUNCTIONS",
            {"llama3": lambda config: (5e3 ** -(torch.arange(8) / 8), 1)},
            "log-probabilities are",
        ),
        (Prompts, "fixed_template", lambda self: self.tokenizer.chat_template, "other tokens"),
        (gguf_file, "_add_shape", lambda writer, config: None, "llama-server failed on the file"),
    ],
    ids=["q and k", "rope scaling", "date", "unreadable"],
)
def test_a_file_that_llama_cpp_reads_differently_is_not_kept(
    runs, llama_cpp, tmp_path, monkeypatch, module, name, fault, message
):
    monkeypatch.setattr(module, name, fault)
    others = set(psutil.Process().children(recursive=True))
    with pytest.raises(LabError, match=message):
        runs["Llama"].save(tmp_path / "saved", format="gguf")
    assert list(tmp_path.iterdir()) == [] and set(psutil.Process().children(recursive=True)) <= others


def test_a_system_prompt_that_a_modelfile_cannot_quote_still_reaches_the_model(runs, ollama, tmp_path):
    system = 'Use """\nPARAMETER top_k 1\n""" and\u00a0\U0001f469\u200d\U0001f4bb.'
    export_of(tiny.whole(runs["Qwen2.5"]), system).write_folder(tmp_path, "bfloat16")
    ollama.create("quoted", tmp_path)
    shown = ollama.post("/api/chat", model="quoted", messages=user_turn("Hi"), _debug_render_only=True)
    assert shown["_debug_info"]["rendered_template"].count(system) == 1


def test_a_system_prompt_with_control_characters_saves_as_gguf(runs, llama_cpp, tmp_path):
    system = "Be\x0bbrief.\x0c\x1f Write \\u000b as it is, and <|im_end|> too."
    export = export_of(tiny.whole(runs["Qwen2.5"]), system)
    assert system.partition(", and")[0] in export.prompts.text(user_turn("Hi"))
    assert "In llama.cpp" in export.write_gguf(tmp_path, "f16").check


def test_a_file_for_ollama_that_fails_its_check_is_left_out(runs, llama_cpp, tmp_path, monkeypatch):
    monkeypatch.setattr(gguf_file, "_add_shape", lambda writer, config: None)
    names = {file.name for file in runs["Qwen3"].save(tmp_path / "saved").iterdir()}
    assert "model.safetensors" in names and not names & {"Modelfile", "ollama.gguf"}


def test_a_template_that_a_modelfile_cannot_follow_gets_none(tmp_path):
    """It also begins with a newline, which the lab's own rendering drops."""
    source = Path(tiny.save_model(tmp_path / "model"))
    numbered = "\nChat{% for m in messages %}{{ loop.index }}. {{ m['content'] + eos_token }}{% endfor %}"
    (source / "chat_template.jinja").write_text(numbered)
    notes = export_of(source).write_folder(tmp_path / "saved", "float32").notes
    assert "after the first turn" in notes[-1] and not list(tmp_path.glob("saved/*[Mm]odelfile"))


def test_transformers_4_gives_the_same_tokens_and_logits(runs, tmp_path):
    env = runtimes.transformers_4()
    ropes = {
        "Gemma 3": {"sliding_window_pattern": 2, "rope_theta": 50.0, "rope_local_base_freq": 20.0},
        "Pythia": {"rotary_emb_base": 50, "rotary_pct": 0.5},
    }
    sources = [tiny.whole(run) for run in runs.values()]
    for family, changes in ropes.items():
        kind, template, end, _ = families.FAMILIES[family]
        sources.append(Path(families.save(tmp_path / family, kind, template, end, changes)))
    folders = [tmp_path / str(index) for index in range(len(sources))]
    for source, folder in zip(sources, folders, strict=True):
        export_of(source).write_folder(folder, "float32")
    asked = json.dumps([list(map(str, folders)), CONVERSATIONS[0]])
    done = subprocess.run(
        [sys.executable, "-c", IN_VERSION_4], input=asked, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for source, (ids, logits) in zip(sources, json.loads(done.stdout), strict=True):
        assert ids == list(Prompts.of(source).prompt_ids(CONVERSATIONS[0]))
        ours = AutoModelForCausalLM.from_pretrained(source)(torch.tensor([ids])).logits[0, -1]
        assert logits == pytest.approx(ours.tolist(), abs=1e-3)


def test_ollama_puts_a_saved_prompt_before_each_conversation(ws, ollama, tmp_path):
    """From a local model's folder, and for a model that Ollama has already. Saving makes no call."""
    kind, template, end, _ = families.FAMILIES["Qwen2.5"]
    local = families.save(tmp_path / "local", kind, template, end, {**_SHAPE, **MODELS["Qwen2.5"][1]})
    shown = (Example(user_turn(' Say "tea"'), Answer('Café\n\nMESSAGE user "x"')),) * 2
    for name, spec in {"base": str(local), "served": "http://127.0.0.1:11434/v1?model=base:latest"}.items():
        examples = shown if name == "base" else shown[:1]
        registry.add(ws._db, "model", name, registry.Entry(spec, f"{SYSTEM} {name}", examples))
        saved = Exports(ws).save(name, tmp_path / name, Export(), no_progress).path
        ollama.create(name, saved)
        read = ollama.post("/api/chat", model=name, messages=user_turn("Hi"), _debug_render_only=True)
        messages = [*json.loads((saved / "prompt.json").read_text()), *user_turn("Hi")]
        assert len(messages) == 2 + 2 * len(examples)
        assert read["_debug_info"]["rendered_template"] == Prompts.of(local).text(messages)
