"""DPO and generation on a GPU beside stock TRL and transformers, in bf16, with answers of 256 tokens.

The models have real shapes and random weights, so nothing is downloaded. A side's time is the median of
its steps after the first, and its memory is torch's peak.
"""

import argparse
import math
import random
import shutil
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from itertools import product
from pathlib import Path
from string import ascii_letters
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoConfig, AutoModelForCausalLM, Qwen2Tokenizer

import stock
from harness import conclude, experiment, import_pairs
from lab.config.sampling import Sampling
from lab.models import loading
from lab.models.language import LanguageModel
from lab.train import session
from lab.types import user_turn
from stock import Figures

Targets = dict[str, bool]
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


def measured(side: Callable[[], Figures], *, cudnn: bool = False, card: int = 0) -> Figures:
    """With `card`, all of the GPU is taken but for what a card of that many gigabytes would have free."""
    torch.backends.cuda.enable_cudnn_sdp(cudnn)
    loading.free_memory()
    with redirect_stdout(StringIO()):
        if not torch.cuda.is_available():
            return {**side(), "gb": math.nan}
        spare = loading.free_bytes(loading.best_device()) - (card * 2**30 - 10**9) if card else 0
        taken = torch.empty(spare, dtype=torch.uint8, device="cuda")
        torch.cuda.reset_peak_memory_stats()
        before, figures = torch.cuda.memory_allocated(), side()
    del taken
    return {**figures, "gb": (torch.cuda.max_memory_allocated() - before) / 1e9}


def race(ours: Callable[[], Figures], peers: dict[str, Callable[[], Figures]]) -> tuple[Figures, Figures]:
    """The lab's figures and the fastest peer's. Peers are tried with and without cuDNN's attention."""
    sides = {"lab": partial(measured, ours)}
    for (name, peer), cudnn in product(peers.items(), (False, True)):
        sides[f"{name}, cudnn={cudnn}"] = partial(measured, peer, cudnn=cudnn)
    got = {}
    for name, side in sides.items():
        try:
            got[name] = side()
        except torch.OutOfMemoryError:
            print(f"  {name}: out of memory", flush=True)
        else:
            line = "{seconds:.3f} s ({least:.3f} to {most:.3f}), {gb:.1f} GB; {first:.1f} s to warm up"
            print(f"  {name}: {line.format(**got[name])}", flush=True)
    return got.pop("lab"), min(got.values(), key=lambda figures: figures["seconds"])


def lab_training(given: argparse.Namespace, stage: str, **settings: Any) -> Figures:
    """In this process, with no validation and no saving."""
    shutil.rmtree(given.ws.path / "cache", ignore_errors=True)
    with patch("lab.runs.control.launch", lambda folder, devices: folder.update(status="stopped")):
        run = given.ws.train(stage, model=given.model, validation_share=0, samples=0, **settings)
    clock, trainer = stock.StepClock(), session.build(run._folder)
    trainer.args.save_strategy = "no"
    trainer.add_callback(clock)
    trainer.train()
    return {**clock.figures(), "planned": trainer.job.plan.peak_bytes / 1e9}


def faster(line: str, ours: Figures, theirs: Figures, target: float) -> Targets:
    ratio = theirs["seconds"] / ours["seconds"]
    return {f"{line}: {ratio:.2f} times the speed (target {target})": ratio >= target}


def dpo(given: argparse.Namespace) -> Targets:
    rng, answer = random.Random(1), ANSWER_TOKENS - 1
    rows = [
        (one, text(rng, answer), text(rng, answer)) for one in prompts(PAIRS_PER_STEP * (1 + given.steps))
    ]
    trl = partial(stock.dpo, given.model, import_pairs(given.ws, "pairs", rows))
    peers = {
        f"TRL {size}×{parts}": partial(
            trl, per_device_train_batch_size=size, gradient_accumulation_steps=parts
        )
        for size, parts in ((16, 1), (8, 2), (4, 4))
    }
    same = {"recipe": "standard", "num_train_epochs": 1, "per_device_train_batch_size": PAIRS_PER_STEP}
    ours, theirs = race(partial(lab_training, given, "dpo", dataset="pairs", **same), peers)
    share = ours["gb"] / theirs["gb"]
    return faster("DPO", ours, theirs, 2) | {
        f"DPO: {share:.2f} of the peak memory (target 0.5)": share <= 0.5
    }


def generation(given: argparse.Namespace) -> Targets:
    sampling, texts = {"max_new_tokens": ANSWER_TOKENS, "temperature": 1.0, "top_p": 1.0}, prompts(32)

    def rollouts() -> Figures:
        engine, asked = LanguageModel.load(given.model), [user_turn(one) for one in texts]
        return stock.repeated(partial(engine.generate, asked, Sampling(**sampling), 4), 3)

    generate = partial(stock.generation, given.model, texts, 4, len(texts), times=3, **sampling)
    return faster("rollouts", *race(rollouts, {"generate": generate}), 3)


def memory(given: argparse.Namespace) -> Targets:
    """Default runs on rows of 1,000 tokens, with the memory of the smallest card for the model."""
    rng, card = random.Random(2), SMALLEST_CARD.get(given.shape, 0)
    import_pairs(given.ws, "long", [(text(rng, 900), text(rng, 64), text(rng, 64)) for _ in range(32)])
    targets = {}
    for stage, settings in {"dpo": {}, "ppo": {"reward": "shorter", "max_completion_length": 64}}.items():
        got = measured(
            partial(lab_training, given, stage, dataset="long", max_steps=2, **settings), card=card
        )
        line = f"{stage} on {card} GB: planned {got['planned']:.1f} GB, peak {got['gb']:.1f} GB"
        print(f"  {line}", flush=True)
        targets[line] = got["gb"] < card
    return targets


def main() -> None:
    lines = {line.__name__: line for line in (dpo, generation, memory)}
    with experiment(__doc__, lines=",".join(lines), shapes=",".join(SHAPES), steps=3) as given:
        targets: Targets = {}
        for shape in given.shapes.split(","):
            given.shape = shape
            with TemporaryDirectory() as folder:
                given.model = str(Path(folder) / given.shape)
                parameters = save_model(SHAPES.get(given.shape, REHEARSAL), given.model)["parameters"]
                for name in given.lines.split(","):
                    print(f"{given.shape} ({parameters / 1e9:.2f}B parameters), {name}", flush=True)
                    targets |= {f"{given.shape}, {line}": met for line, met in lines[name](given).items()}
        conclude(targets)


if __name__ == "__main__":
    main()
