"""The lab beside its peers. The sides take turns, each in a fresh process, and medians are compared."""

import argparse
import json
import multiprocessing
import os
import random
import shutil
from collections.abc import Callable
from functools import partial
from itertools import combinations
from statistics import median
from typing import Any

import pandas as pd

import speed_sides as sides
from harness import conclude, experiment, json_lines
from lab.config.sampling import Sampling
from lab.models import loading
from lab.runs.devices import SMALL_MODEL
from lab.types import user_turn
from ppo_peer import peer, shared_settings
from speed_sides import Figures

ABOUT_DATA = (
    "A folder with pandalm.json, oasst_rankings_zh.json, review_openings.txt and self_instruct_prompts.jsonl."
)
LONGEST = 512
PRELOADED = [
    "lab.train.dpo",
    "lab.train.grpo",
    "lab.train.reward",
    "lab.train.ppo.trainer",
    "lab.train.session",
]
Targets = dict[str, bool]


def fresh(side: Callable[..., Figures], *arguments: Any, **options: Any) -> Figures:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # The usual check starts CUDA, which no fork survives.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with context.Pool(1) as pool:
        return pool.apply(sides.measured, (side, *arguments), options)


def in_turn(rounds: int, runs: dict[str, Callable[[], dict[str, Any]]]) -> dict[str, Figures]:
    results = [{name: run() for name, run in runs.items()} for _ in range(rounds)]
    medians = {}
    for name, first in results[0].items():
        figures = [key for key, value in first.items() if not isinstance(value, list)]
        medians[name] = {key: median(result[name][key] for result in results) for key in figures}
        times = ", ".join(f"{result[name]['seconds']:.1f}" for result in results)
        peak = f"; {medians[name]['gb']:.2f} GB" if "gb" in figures else ""
        print(f"  {name}: {times} s{peak}", flush=True)
    return medians


def faster(line: str, ours: Figures, theirs: Figures, target: float) -> Targets:
    ratio = theirs["seconds"] / ours["seconds"]
    return {f"{line}: {ratio:.2f} times the speed (target {target})": ratio >= target}


def draw(
    given: argparse.Namespace, rankings: list[tuple[str, list[str]]], count: int, name: str
) -> list[dict[str, Any]]:
    """Import a seeded sample that neither side must shorten, and give its pairs in TRL's form."""
    encode = loading.load_tokenizer(given.model).encode
    usable = {
        prompt: answers
        for prompt, answers in rankings
        if all(isinstance(answer, str) and answer.strip() for answer in answers)
        and len(set(answers)) == len(answers)
        and max(len(encode(prompt + answer)) for answer in answers) <= LONGEST
    }
    chosen = random.Random(0).sample(sorted(usable.items()), count)
    rows = [{"instruction": prompt, "input": "", "output": answers} for prompt, answers in chosen]
    given.ws.import_file(pd.DataFrame(rows), name, split="train")
    return [
        {
            "prompt": user_turn(prompt),
            "chosen": [{"role": "assistant", "content": better}],
            "rejected": [{"role": "assistant", "content": worse}],
        }
        for prompt, answers in chosen
        for better, worse in combinations(answers, 2)
    ]


def dpo(given: argparse.Namespace) -> Targets:
    rankings = [
        (f"{row['instruction']}\n{row['input']}".strip(), [row[f"response{n}"] for n in (won, 3 - won)])
        for row in json.loads((given.path / "pandalm.json").read_text(encoding="utf-8"))
        if (won := row["annotator1"])
    ]
    pairs = draw(given, rankings, given.pairs, "pairs")
    ours = partial(
        fresh,
        sides.lab_training,
        given.ws.path,
        "dpo",
        model=given.model,
        dataset="pairs",
        num_train_epochs=1,
    )
    stock = partial(fresh, sides.stock_training, "dpo", given.model, pairs)

    def cold(**options: Any) -> Figures:
        shutil.rmtree(given.ws.path / "cache", ignore_errors=True)
        return ours(**options)

    batches = {
        f"stock {size}×{4 // size}": partial(
            stock, per_device_train_batch_size=size, gradient_accumulation_steps=4 // size
        )
        for size in (4, 2, 1)
    }
    got = in_turn(
        given.rounds,
        {
            "lab": cold,
            "lab, live": partial(cold, live=True),
            "lab again": ours,
            **batches,
            "stock again": partial(stock, per_device_train_batch_size=4, precompute_ref_log_probs=True),
        },
    )
    lab, live, rate = got["lab"], got["lab, live"], fresh(sides.matrix_rate)["rate"]
    reached = lab["flop"] / lab["seconds"]
    print(f"  DPO reaches {reached / 1e9:.0f} of {rate / 1e9:.0f} GFLOP/s, {reached / rate:.0%}")
    print(f"  {live['in_callback'] / live['seconds']:.3%} of a live run is spent inside the callback")
    memory, slower = lab["gb"] / got["stock 4×1"]["gb"], live["seconds"] / lab["seconds"] - 1
    best = min(batches, key=lambda name: got[name]["seconds"])
    return {
        **faster("DPO", lab, got["stock 4×1"], 2),
        f"DPO: {memory:.2f} of the peak memory (target 0.5)": memory <= 0.5,
        **faster(f"DPO against the fastest, {best}", lab, got[best], 1.5),
        **faster("DPO again", got["lab again"], got["stock again"], 2),
        f"live metrics: {slower:+.1%} in time (target under 2%)": slower < 0.02,
    }


def reward(given: argparse.Namespace) -> Targets:
    rows = json.loads((given.path / "oasst_rankings_zh.json").read_text(encoding="utf-8"))
    rankings = [
        (row["instruction"], row["output"]) for row in rows if len(row["output"]) >= 4 and not row["history"]
    ]
    pairs = draw(given, rankings, given.rankings, "rankings")
    print(f"  {given.rankings} rankings give {len(pairs)} pairs")
    ours = {
        "model": given.model,
        "dataset": "rankings",
        "num_train_epochs": 1,
        "per_device_train_batch_size": 1,
    }
    size = round(len(pairs) / given.rankings)  # A step holds as many pairs on either side.
    got = in_turn(
        given.rounds,
        {
            "lab": partial(fresh, sides.lab_training, given.ws.path, "reward", **ours),
            "stock": partial(
                fresh, sides.stock_training, "reward", given.model, pairs, per_device_train_batch_size=size
            ),
        },
    )
    return faster("reward", got["lab"], got["stock"], 3)


def ppo(given: argparse.Namespace) -> Targets:
    if not given.peer:
        return {"PPO: not measured, since --peer was not given": False}
    data = given.ws.import_file(given.path / "review_openings.txt", "openings", split="train")
    given.ws.import_file(
        pd.DataFrame({"prompt": ["It was"], "chosen": [" good"], "rejected": [" bad"]}), "one", split="train"
    )
    scorer = given.ws.train(
        "reward", model=given.policy, dataset="one", max_steps=2, validation_share=0
    ).wait()
    settings = shared_settings(rollouts=given.rollouts)
    ours = partial(
        fresh,
        sides.lab_training,
        given.ws.path,
        "ppo",
        model=given.policy,
        dataset="openings",
        reward=scorer.name,
        **settings,
    )
    prompts = data.prompts()["prompt"].tolist()
    got = in_turn(
        given.rounds,
        {
            "lab": ours,
            "lab, separate critic": partial(ours, critic=scorer.name),
            "TRL 1.12": partial(peer, given.peer, given.policy, str(scorer._folder.model), prompts, settings),
        },
    )
    alike = got["TRL 1.12"]["seconds"] / got["lab, separate critic"]["seconds"]
    print(f"  with a separate critic, as the peer has: {alike:.2f} times the speed")
    return faster("PPO", got["lab"], got["TRL 1.12"], 1.5)


def generation(given: argparse.Namespace) -> Targets:
    rows = random.Random(0).sample(json_lines(given.path / "self_instruct_prompts.jsonl"), given.prompts)
    prompts = [f"{row['instruction']}\n{row['instances'][0]['input']}".strip() for row in rows]
    work = given.model, prompts, 4, Sampling(max_new_tokens=64)
    got = in_turn(
        given.rounds,
        {
            "lab": partial(fresh, sides.lab_generation, *work),
            "stock": partial(fresh, sides.stock_generation, *work),
        },
    )
    return faster("generation", got["lab"], got["stock"], 1.4)


if __name__ == "__main__":
    lines = {line.__name__: line for line in (dpo, reward, ppo, generation)}
    sizes = {"rounds": 3, "pairs": 8, "rankings": 4, "rollouts": 64, "prompts": 8}
    models = {"model": SMALL_MODEL, "policy": "distilbert/distilgpt2"}
    with experiment(__doc__, ABOUT_DATA, lines=",".join(lines), peer="", **models, **sizes) as given:
        targets: Targets = {}
        for name in given.lines.split(","):
            print(name, flush=True)
            targets |= lines[name](given)
        conclude(targets)
