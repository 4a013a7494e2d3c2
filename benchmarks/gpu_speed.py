"""DPO, GRPO and generation on a GPU beside stock TRL and transformers, in bf16, with answers of 256 tokens.

The models have real shapes and random weights, so nothing is downloaded. A side's time is the median of
its steps after the first, and its memory is torch's peak.
"""

import argparse
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from string import ascii_letters
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoConfig, AutoModelForCausalLM, Qwen2Tokenizer

import speed_sides as sides
from harness import conclude, experiment
from lab.config.sampling import Sampling
from lab.config.stages import GRPOConfig
from lab.models import loading
from lab.types import user_turn
from speed import Targets, draw, faster
from speed_sides import Figures, measured

_QWEN = {"vocab_size": 151_936, "tie_word_embeddings": True, "head_dim": 128}
SHAPES = {
    "Qwen2.5-1.5B": {
        "model_type": "qwen2",
        "hidden_size": 1536,
        "intermediate_size": 8960,
        "num_hidden_layers": 28,
        "num_attention_heads": 12,
        "num_key_value_heads": 2,
        **_QWEN,
    },
    "Qwen3-4B": {
        "model_type": "qwen3",
        "hidden_size": 2560,
        "intermediate_size": 9728,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        **_QWEN,
    },
}
SMALLEST_CARD = {"Qwen2.5-1.5B": 8, "Qwen3-4B": 24}
REHEARSAL = {**SHAPES["Qwen3-4B"], "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
REHEARSAL |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "vocab_size": 300}
TEMPLATE = (
    "{% for m in messages %}{{ m['role'][0] + ':' + m['content'] + '<end>' }}{% endfor %}"
    "{{ 'a:' if add_generation_prompt else '' }}"
)
PROMPT_TOKENS = (32, 224)
ANSWER_TOKENS = 256
PAIRS_PER_STEP = 16
ROLLOUTS_PER_STEP = 32


def save_model(shape: dict[str, Any], folder: str) -> Figures:
    """With a tokenizer in which each letter is one token."""
    tokens = ["<end>", "<pad>", *sorted(ByteLevel.alphabet())]
    tokens += [f"w{n}" for n in range(shape["vocab_size"] - len(tokens))]
    special = {"eos_token": "<end>", "pad_token": "<pad>", "unk_token": None}
    vocabulary = {token: n for n, token in enumerate(tokens)}
    Qwen2Tokenizer(vocabulary, [], chat_template=TEMPLATE, **special).save_pretrained(folder)
    config = AutoConfig.for_model(**shape, eos_token_id=0, pad_token_id=1)
    torch.manual_seed(0)
    with loading.best_device():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    return {"parameters": model.num_parameters()}


def text(rng: random.Random, tokens: int) -> str:
    return "".join(rng.choices(ascii_letters, k=tokens))


def prompts(count: int) -> list[str]:
    rng = random.Random(0)
    return [text(rng, rng.randint(*PROMPT_TOKENS)) for _ in range(count)]


def each(runs: dict[str, Callable[[], Figures]]) -> dict[str, Figures]:
    """The figures of the sides that fit in memory."""
    got = {}
    for name, run in runs.items():
        try:
            got[name] = run()
        except torch.OutOfMemoryError:
            print(f"  {name}: out of memory", flush=True)
        else:
            line = "{seconds:.3f} s ({least:.3f} to {most:.3f}), {gb:.1f} GB; {first:.1f} s to warm up"
            print(f"  {name}: {line.format(**got[name])}", flush=True)
    return got


def batches(
    stock: Callable[..., Figures], per_step: int, sizes: list[int]
) -> dict[str, Callable[[], Figures]]:
    """With and without cuDNN's attention, which is faster on a length that it has already seen."""
    return {
        f"stock {size}×{per_step // size}, cudnn={cudnn}": partial(
            stock, per_device_train_batch_size=size, gradient_accumulation_steps=per_step // size, cudnn=cudnn
        )
        for size in sizes
        for cudnn in (False, True)
    }


def fastest_peer(got: dict[str, Figures]) -> str:
    return min(got.keys() - {"lab"}, key=lambda name: got[name]["seconds"])


def import_data(given: argparse.Namespace) -> list[dict[str, Any]]:
    """The datasets "prompts" and "pairs". It gives the pairs in TRL's form."""
    given.ws.import_file(pd.DataFrame({"prompt": prompts(64)}), "prompts", split="train")
    rng, count = random.Random(1), PAIRS_PER_STEP * (1 + 2 * given.steps)
    rankings = [(prompt, [text(rng, ANSWER_TOKENS - 1) for _ in range(2)]) for prompt in prompts(count)]
    return draw(given, rankings, count, "pairs")


def dpo(given: argparse.Namespace) -> Targets:
    ours = {"dataset": "pairs", "num_train_epochs": 1, "per_device_train_batch_size": PAIRS_PER_STEP}
    stock = partial(measured, sides.stock_training, "dpo", given.model, given.pairs, warm=True)
    lab = partial(measured, sides.lab_training, given.ws.path, "dpo", model=given.model, warm=True, **ours)
    got = each({"lab": lab, **batches(stock, PAIRS_PER_STEP, [16, 8, 4])})
    best = fastest_peer(got)
    memory = got["lab"]["gb"] / got[best]["gb"]
    return {
        **faster(f"DPO against {best}", got["lab"], got[best], 2),
        f"DPO: {memory:.2f} of its peak memory (target 0.5)": memory <= 0.5,
    }


def grpo(given: argparse.Namespace) -> Targets:
    texts, defaults = prompts(64), GRPOConfig.model_fields
    same: dict[str, Any] = {
        name: defaults[name].default for name in ("beta", "num_generations", "temperature")
    }
    same |= {"max_completion_length": ANSWER_TOKENS, "max_steps": 1 + given.steps, "warm": True}
    ours = {"dataset": "prompts", "reward": sides.sevens, "rollout_batch_size": ROLLOUTS_PER_STEP}
    ours["per_device_train_batch_size"] = ROLLOUTS_PER_STEP
    lab = partial(measured, sides.lab_training, given.ws.path, "grpo", model=given.model, **ours, **same)
    rows = [{"prompt": user_turn(prompt)} for prompt in texts]
    stock = partial(measured, sides.stock_training, "grpo", given.model, rows, **same)
    got = each({"lab": lab, **batches(stock, ROLLOUTS_PER_STEP, [16])})
    print(f"  GRPO: {got[fastest_peer(got)]['seconds'] / got['lab']['seconds']:.2f} times the speed")
    return {}


def generation(given: argparse.Namespace) -> Targets:
    rollouts = Sampling(max_new_tokens=ANSWER_TOKENS, temperature=1, top_p=1)
    work = given.model, prompts(32), 4, rollouts, given.steps
    stock = partial(measured, sides.stock_generation, *work)
    runs = {f"generate, cudnn={cudnn}": partial(stock, cudnn=cudnn) for cudnn in (False, True)}
    if given.compiled:  # With a static cache, `generate` compiles the model and captures CUDA graphs.
        runs["compiled generate"] = partial(stock, cache_implementation="static")
    got = each({"lab": partial(measured, sides.lab_generation, *work), **runs})
    return faster(f"rollouts against {fastest_peer(got)}", got["lab"], got[fastest_peer(got)], 3)


def memory(given: argparse.Namespace) -> Targets:
    """Default runs on rows that fill `max_length`, with the memory of the smallest card for the model."""
    rng, card = random.Random(2), SMALLEST_CARD.get(given.shape, 0)
    rows = [{"prompt": text(rng, 960), "chosen": text(rng, 40), "rejected": text(rng, 40)} for _ in range(32)]
    given.ws.import_file(pd.DataFrame(rows), "long", split="train")
    same = {"model": given.model, "dataset": "long", "max_steps": 2, "card": card}
    runs: dict[str, dict[str, Any]] = {
        "dpo": {},
        "ppo": {"reward": sides.sevens, "max_completion_length": 40},
    }
    targets = {}
    for stage, settings in runs.items():
        got = measured(sides.lab_training, given.ws.path, stage, **same, **settings)
        line = f"{stage} on {card} GB: planned {got['estimate_gb']:.1f} GB, peak {got['gb']:.1f} GB"
        print(f"  {line}", flush=True)
        targets[line] = got["gb"] < card or not card
    return targets


def main() -> None:
    lines = {line.__name__: line for line in (dpo, grpo, generation, memory)}
    with experiment(__doc__, lines=",".join(lines), shapes=",".join(SHAPES), steps=3, compiled=0) as given:
        targets: Targets = {}
        for shape in given.shapes.split(","):
            given.shape = shape
            with TemporaryDirectory() as folder:
                given.model = str(Path(folder) / given.shape)
                parameters = save_model(SHAPES.get(given.shape, REHEARSAL), given.model)["parameters"]
                given.pairs = import_data(given)
                for name in given.lines.split(","):
                    print(f"{given.shape} ({parameters / 1e9:.2f}B parameters), {name}", flush=True)
                    targets |= {f"{given.shape}, {line}": met for line, met in lines[name](given).items()}
        conclude(targets)


if __name__ == "__main__":
    main()
