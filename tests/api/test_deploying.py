"""Saved models in the real runtimes: llama-server, Ollama and transformers 4."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers import AutoModelForCausalLM

import families
import lab
import runtimes
import served
import tiny
from lab import worker
from lab.errors import LabError
from lab.models import loading
from lab.models.export import gguf_file, vocabulary
from lab.models.export.prompts import Prompts
from lab.models.render import Renderer
from lab.runs import control
from lab.types import Answer, user_turn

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


def save_taught(path, family):
    """A model that knows a long answer to each prompt by heart, so that it must read the prompt and stop."""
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
    renderer, rng = Prompts.of(Path(source), SYSTEM), random.Random(0)
    answers = [Answer("It is " + " ".join(rng.choices(tiny.GOOD + tiny.BAD, k=12))) for _ in PROMPTS]
    rows = [renderer.render(user_turn(p), [a], 1000)[0] for p, a in zip(PROMPTS, answers, strict=True)]
    width = max(len(row.ids) for row in rows)
    ids = torch.tensor([[*row.ids, *[0] * (width - len(row.ids))] for row in rows])
    labels = torch.full_like(ids, -100)
    for own, row in zip(labels, rows, strict=True):
        own[len(row.prompt) : len(row.ids)] = torch.tensor(row.answer)
    model = AutoModelForCausalLM.from_pretrained(source)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(40):
        model(input_ids=ids[step % 4 :: 4], labels=labels[step % 4 :: 4]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(source)
    return source


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploying")
    ws = lab.Workspace(folder / "workspace")
    tiny.add_rows(ws, "taste", [{"prompt": prompt, "completion": "It is warm"} for prompt in PROMPTS[:4]])
    ws.dataset("taste").configure(system=SYSTEM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(control, "launch", lambda folder, devices: folder.update(devices=devices) and worker.work(folder))
        return {
            family: ws.train("sft", model=save_taught(folder / family, family), dataset="taste", name=family, max_steps=1, samples=0).wait()
            for family in MODELS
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
def test_try(runs, ollama, llama_cpp, family, tmp_path):
    import time
    cases = served.expected(runs[family], PROMPTS)
    print(family, len(cases[0].ids), {c.start_text for c in cases})
    for name, options in served.FORMATS.items():
        folder = runs[family].save(tmp_path / name, **options)
        print(name, (folder/"README.md").read_text().split("## Use")[1][:300].split())
        if name != "hf":
            with runtimes.llama_server(folder / "model.gguf") as server:
                print("llama", served.by_llama_server(server, cases))
        ollama.create(name, folder)
        print("ollama", served.by_ollama(ollama, name, cases))
    (tmp_path / "hf" / "Modelfile").write_text(__import__("lab.models.export.modelfile").models.export.modelfile.modelfile(".", Prompts.of(runs[family]._folder.model), lab.config.sampling.Sampling()))
    try:
        ollama.create("own", tmp_path / "hf")
        print("ollama own", served.by_ollama(ollama, "own", cases))
    except AssertionError as e: print("own", e)
