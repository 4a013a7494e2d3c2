"""The lab beside its public peers, on whole answers.

The sides take turns, each in a fresh process, and medians are compared. A peer's settings are first tried
on a part of the work, and it then runs at the fastest.
"""

import argparse
import json
import multiprocessing
import random
import shutil
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import pandas as pd

import answering
import llama_cpp_peer
import speed_sides as sides
from harness import conclude, experiment, json_lines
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
ANSWER_TOKENS = 192
MOST_SPREAD = 0.15
Targets = dict[str, bool]
Side = Callable[..., dict[str, Any]]


def fresh(side: Callable[..., Figures], *arguments: Any, **options: Any) -> Figures:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with context.Pool(1) as pool:
        return pool.apply(sides.measured, (side, *arguments), options)


def cost(figures: Figures) -> float:
    """Seconds, per token where the sides sample different numbers of them."""
    return figures["seconds"] / figures.get("tokens", 1)


def in_turn(given: argparse.Namespace, runs: dict[str, Side], extras: dict[str, Side]) -> dict[str, Figures]:
    """The `extras` are slow or for interest, and may be given fewer rounds."""
    results: dict[str, list[Figures]] = {name: [] for name in runs | extras}
    for turn in range(given.rounds):
        for name, run in (runs | extras if turn < given.extra_rounds else runs).items():
            results[name].append(run())
    medians = {}
    for name, rounds in results.items():
        own = sorted(rounds, key=cost)
        medians[name] = middle = {**own[len(own) // 2], "spread": cost(own[-1]) / cost(own[0]) - 1}
        times = ", ".join(f"{figures['seconds']:.1f}" for figures in rounds)
        rate = f"; {1 / cost(middle):.1f} tokens per second" if "tokens" in middle else ""
        peak = f"; {middle['gb']:.2f} GB" if "gb" in middle else ""
        print(f"  {name}: {times} s, within {middle['spread']:.0%}{rate}{peak}", flush=True)
    return medians


def fastest(name: str, side: Side, trial: tuple[Any, ...], settings: list[dict[str, Any]]) -> dict[str, Any]:
    """The one of a peer's settings that does the `trial` fastest."""
    costs = [cost(side(*trial, **one)) for one in settings]
    for one, own in zip(settings, costs, strict=True):
        print(f"  trial of {name} with {one}: {own / min(costs):.2f} times the best's time", flush=True)
    return settings[costs.index(min(costs))]


def faster(line: str, ours: Figures, theirs: Figures, target: float) -> Targets:
    ratio = cost(theirs) / cost(ours)
    return {f"{line}: {ratio:.2f} times the speed (target {target})": ratio >= target}


def steady(line: str, got: dict[str, Figures]) -> Targets:
    worst = max(got, key=lambda name: got[name]["spread"])
    spread = got[worst]["spread"]
    return {
        f"{line}: rounds differ by up to {spread:.0%}, for {worst} (target {MOST_SPREAD:.0%})": spread
        < MOST_SPREAD
    }


def show(line: str, got: dict[str, Figures], *others: str) -> None:
    print(
        f"  {line}: " + ", ".join(f"{cost(got[name]) / cost(got['lab']):.2f} times {name}" for name in others)
    )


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
    given.ws.import_file(pd.DataFrame(rows), name, split="train", map={"ranked": "output"})
    return [
        {
            "prompt": user_turn(prompt),
            "chosen": [{"role": "assistant", "content": better}],
            "rejected": [{"role": "assistant", "content": worse}],
        }
        for prompt, answers in chosen
        for better, worse in combinations(answers, 2)
    ]


def batches(pairs_per_step: int, sizes: tuple[int, ...]) -> list[dict[str, int]]:
    return [
        {"per_device_train_batch_size": size, "gradient_accumulation_steps": round(pairs_per_step / size)}
        for size in sizes
    ]


def pandalm_pairs(given: argparse.Namespace) -> list[dict[str, Any]]:
    rankings = [
        (f"{row['instruction']}\n{row['input']}".strip(), [row[f"response{n}"] for n in (won, 3 - won)])
        for row in json.loads((given.path / "pandalm.json").read_text(encoding="utf-8"))
        if (won := row["annotator1"])
    ]
    return draw(given, rankings, given.pairs, "pairs")


def lab_dpo(given: argparse.Namespace, *, cached: bool = False, **options: Any) -> Figures:
    if not cached:
        shutil.rmtree(given.ws.path / "cache", ignore_errors=True)
    same = {"model": given.model, "dataset": "pairs", "num_train_epochs": 1, "live": True}
    return fresh(sides.lab_training, given.ws.path, "dpo", **same, **options)


def dpo(given: argparse.Namespace) -> Targets:
    pairs = pandalm_pairs(given)
    stock = partial(fresh, sides.stock_training, "dpo", given.model)
    best = fastest("TRL", stock, (pairs[:4],), batches(4, (1, 2, 4)))
    got = in_turn(
        given,
        {
            "lab": partial(lab_dpo, given),
            "lab without oneDNN": partial(lab_dpo, given, onednn=False),
            "TRL": partial(stock, pairs, **best),
            "matrix": partial(fresh, sides.matrix_rate),
        },
        {"lab again": partial(lab_dpo, given, cached=True)},
    )
    lab, rate = got["lab"], got.pop("matrix")["rate"]
    share, ratio = lab["flop"] / lab["seconds"] / rate, cost(got["TRL"]) / cost(lab)
    show("DPO", got, "lab without oneDNN", "lab again")
    print(f"  live metrics take {lab['in_callback'] / lab['seconds']:.3%} of the lab's time")
    speed = f"{ratio:.2f} times TRL's fastest, and {share:.0%} of the matrix rate, {rate / 1e9:.0f} GFLOP/s"
    memory = lab["gb"] / got["TRL"]["gb"]
    return {
        f"DPO: {speed} (target 3, or 60%)": ratio >= 3 or share >= 0.6,
        f"DPO: {memory:.2f} of TRL's peak memory (target 1)": memory <= 1,
        **steady("DPO", got),
    }


def reward(given: argparse.Namespace) -> Targets:
    rows = json.loads((given.path / "oasst_rankings_zh.json").read_text(encoding="utf-8"))
    rankings = [
        (row["instruction"], row["output"]) for row in rows if len(row["output"]) == 4 and not row["history"]
    ]
    pairs = draw(given, rankings, given.rankings, "rankings")
    ours = {"model": given.model, "num_train_epochs": 1, "per_device_train_batch_size": 1}
    stock = partial(fresh, sides.stock_training, "reward", given.model)
    best = fastest("TRL", stock, (pairs[:6],), batches(6, (1, 2, 6)))  # A step holds one ranking's 6 pairs.
    got = in_turn(
        given,
        {"lab": partial(fresh, sides.lab_training, given.ws.path, "reward", dataset="rankings", **ours)},
        {"TRL": partial(stock, pairs, **best)},
    )
    return faster("reward, against TRL's fastest setting", got["lab"], got["TRL"], 3) | steady("reward", got)


def ppo(given: argparse.Namespace) -> Targets:
    data = given.ws.import_file(given.path / "review_openings.txt", "openings", split="train")
    given.ws.import_file(
        pd.DataFrame({"prompt": ["It was"], "chosen": [" good"], "rejected": [" bad"]}), "one", split="train"
    )
    run = given.ws.train("reward", model=given.policy, dataset="one", max_steps=2, validation_share=0).wait()
    scorer, prompts = str(run._folder.model), data.prompts()["prompt"].tolist()
    settings = shared_settings(rollouts=given.rollouts, max_completion_length=128)
    ours = {"model": given.policy, "reward": f"reward:{scorer}", **settings}
    runs = {"lab": partial(fresh, sides.lab_training, given.ws.path, "ppo", dataset="openings", **ours)}
    stock = partial(peer, given.peer, given.policy, scorer, prompts, settings)
    got = in_turn(given, runs, {"TRL 1.12": stock} if given.peer else {})
    if given.peer:  # It pads every answer to the limit, so its time does not depend on their lengths.
        print(f"  PPO: {got['TRL 1.12']['seconds'] / got['lab']['seconds']:.2f} times TRL 1.12")
    return steady("PPO", got)


def instructions(given: argparse.Namespace) -> list[str]:
    rows = random.Random(0).sample(json_lines(given.path / "self_instruct_prompts.jsonl"), given.prompts)
    return [f"{row['instruction']}\n{row['instances'][0]['input']}".strip() for row in rows]


def answer(
    given: argparse.Namespace, line: str, work: Side, job: tuple[Any, ...], slots: list[int]
) -> dict[str, Figures]:
    """In float32 and with 8-bit weights."""
    files = llama_cpp_peer.convert(given.model, given.ws.path)
    limit = {"max_new_tokens": ANSWER_TOKENS}
    peers = {kind: partial(llama_cpp_peer.served, files[kind], work, given.model) for kind in ("f32", "q8_0")}
    choices = [{"slots": count, "flash": flash} for count in slots for flash in ("off", "on")]
    trial = job[0][: -(-max(slots) // 4)], *job[1:]
    best = fastest("llama.cpp", partial(peers["f32"], max_new_tokens=16), trial, choices)
    got = in_turn(
        given,
        {
            "lab": partial(fresh, work, given.model, *job, **limit),
            "llama.cpp": partial(peers["f32"], *job, **best, **limit),
        },
        {
            "lab in int8": partial(fresh, work, given.model, *job, int8=True, **limit),
            **({"llama.cpp in q8_0": partial(peers["q8_0"], *job, **best, **limit)} if slots == [1] else {}),
        },
    )
    show(line, got, *list(got)[1:])
    return got


def generation(given: argparse.Namespace) -> Targets:
    got = answer(given, "generation", answering.batch, (instructions(given), 4), [32, 64])
    return {
        **faster("generation, against llama.cpp in f32", got["lab"], got["llama.cpp"], 1),
        **steady("generation", got),
    }


def chat(given: argparse.Namespace) -> Targets:
    got = answer(given, "one chat", answering.chat, (instructions(given)[: given.chats],), [1])
    return {
        **faster("one chat, against llama.cpp in f32", got["lab"], got["llama.cpp"], 1),
        **steady("one chat", got),
    }


if __name__ == "__main__":
    lines = {line.__name__: line for line in (generation, chat, dpo, reward, ppo)}
    sizes = {
        "rounds": 3,
        "prompts": 32,
        "chats": 2,
        "pairs": 8,
        "rankings": 2,
        "rollouts": 32,
        "extra_rounds": 3,
    }
    models = {"model": SMALL_MODEL, "policy": "distilbert/distilgpt2"}
    with experiment(__doc__, ABOUT_DATA, lines=",".join(lines), peer="", **models, **sizes) as given:
        targets: Targets = {}
        for name in given.lines.split(","):
            print(name, flush=True)
            targets |= lines[name](given)
        conclude(targets)
