"""The lab's commands beside their peers on a CPU, as whole processes, start-up included.

The sides take turns, and their median times are compared. A peer runs at the settings that were its fastest
on a Zen 5. On another machine give --tune 1, which first tries its other settings and dtypes.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

import llama_cpp_peer
import ppo_peer
from harness import conclude, experiment, import_pairs, json_lines
from lab.config.sampling import Sampling
from lab.models import loading
from lab.models.language import LanguageModel
from lab.models.precision import Precision
from lab.runs.devices import SMALL_MODEL
from lab.types import user_turn

ABOUT_DATA = "A folder with pandalm.json, review_openings.txt and self_instruct_prompts.jsonl."
LONGEST = 512
ANSWER_TOKENS = 128
Targets = dict[str, bool]
Side = Callable[..., float]
"""It does the work, and gives its seconds."""


def python(*words: object, stdin: object = None, env: dict[str, str] | None = None) -> float:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, words)],
        input=json.dumps(stdin),
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    assert not done.returncode, done.stderr
    return time.perf_counter() - started


def lab(given: argparse.Namespace, *words: object, env: dict[str, str] | None = None) -> float:
    """In a copy of the workspace, so that no run finds what an earlier one has stored."""
    with TemporaryDirectory() as folder:
        copy = shutil.copytree(given.ws.path, Path(folder) / "workspace")
        return python("-m", "lab", *words, "--workspace", copy, env=env)


def stock(function: str, **options: Any) -> float:
    return python(Path(__file__).with_name("stock.py"), function, stdin=options)


def in_turn(given: argparse.Namespace, sides: dict[str, Side]) -> dict[str, float]:
    """Every other round is in reverse, since a process is faster on memory that another has just used."""
    orders = [list(sides)[:: -1 if number % 2 else 1] for number in range(given.rounds)]
    rounds = [{name: sides[name]() for name in order} for order in orders]
    for name in sides:
        print(f"  {name}: {', '.join(f'{times[name]:.3g}' for times in rounds)} s", flush=True)
    return {name: median(times[name] for times in rounds) for name in sides}


def fastest(given: argparse.Namespace, trial: Side, choices: dict[str, list[Any]]) -> dict[str, Any]:
    """A peer's fastest settings. They are varied one at a time, from the first choice of each."""
    best = {name: values[0] for name, values in choices.items()}
    if not given.tune:
        return best
    least = trial(**best)
    print(f"  trial with {best}: {least:.3g} s", flush=True)
    for name, values in choices.items():
        for settings in [best | {name: value} for value in values[1:]]:
            seconds = trial(**settings)
            print(f"  trial with {settings}: {seconds:.3g} s", flush=True)
            best, least = (settings, seconds) if seconds < least else (best, least)
    return best


def faster(line: str, ours: float, theirs: float, target: float) -> Targets:
    return {f"{line}: {theirs / ours:.2f} times the speed (target {target})": theirs / ours >= target}


def dtypes() -> list[str]:
    return list(dict.fromkeys([Precision.on(loading.best_device()).name, "float32"]))


def pandalm_pairs(given: argparse.Namespace) -> list[dict[str, Any]]:
    """A seeded sample that neither side must shorten, one pair for each prompt."""
    encode, usable = loading.load_tokenizer(given.model).encode, {}
    for row in json.loads((given.path / "pandalm.json").read_text(encoding="utf-8")):
        prompt, answers = (
            f"{row['instruction']}\n{row['input']}".strip(),
            [row["response1"], row["response2"]],
        )
        texts = all(isinstance(answer, str) and answer.strip() for answer in answers)
        decided = row["annotator1"] and texts and answers[0] != answers[1]
        if decided and max(len(encode(prompt + answer)) for answer in answers) <= LONGEST:
            usable[prompt] = answers if row["annotator1"] == 1 else answers[::-1]
    chosen = random.Random(0).sample(sorted(usable.items()), given.pairs)
    return import_pairs(given.ws, "pairs", [(prompt, *answers) for prompt, answers in chosen])


def instructions(given: argparse.Namespace) -> list[str]:
    rows = random.Random(0).sample(json_lines(given.path / "self_instruct_prompts.jsonl"), given.prompts)
    prompts = [f"{row['instruction']}\n{row['instances'][0]['input']}".strip() for row in rows]
    given.ws.import_file(pd.DataFrame({"prompt": prompts}), "prompts", split="train")
    return prompts


def lab_dpo(given: argparse.Namespace, **options: Any) -> float:
    """With the peer's adapter, and like the peer, with no validation."""
    settings = ["recipe=standard", "num_train_epochs=1", "validation_share=0", "samples=0", "strength=1"]
    return lab(given, "train", "dpo", "--dataset", "pairs", "--model", given.model, *settings, **options)


def lab_generation(given: argparse.Namespace, **options: Any) -> float:
    return lab(
        given, "generate", "prompts", "--model", given.model, "--max-new-tokens", ANSWER_TOKENS, **options
    )


def dpo(given: argparse.Namespace) -> Targets:
    def trl(rows: list[dict[str, Any]], dtype: str, size: int) -> float:
        batch = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 4 // size}
        return stock("dpo", model=given.model, rows=rows, dtype=dtype, **batch)

    pairs = pandalm_pairs(given)
    best = fastest(given, partial(trl, pairs[:8]), {"dtype": dtypes(), "size": [1, 2, 4]})
    got = in_turn(given, {"lab": partial(lab_dpo, given), "TRL": partial(trl, pairs, **best)})
    return faster("DPO against TRL", got["lab"], got["TRL"], 3)


def ppo(given: argparse.Namespace) -> Targets:
    if not given.peer:
        sys.exit(f"PPO needs --peer. {ppo_peer.ABOUT_FOLDER}")
    data = given.ws.import_file(given.path / "review_openings.txt", "openings", split="train")
    import_pairs(given.ws, "one", [("It was", " good", " bad")])
    run = given.ws.train("reward", model=given.policy, dataset="one", max_steps=2, validation_share=0).wait()
    # The peer needs the reward model as a whole folder.
    scorer, prompts = str(run.save(given.ws.path / "scorer")), data.prompts()["prompt"].tolist()
    settings = ppo_peer.shared_settings(rollouts=given.rollouts, max_completion_length=ANSWER_TOKENS)

    def trl(dtype: str, **changes: Any) -> float:
        started = time.perf_counter()
        ppo_peer.peer(given.peer, given.policy, scorer, prompts, settings | changes, dtype)
        return time.perf_counter() - started

    own = {**settings, "reward": f"reward:{run.name}", "validation_share": 0, "samples": 0, "strength": 1}
    words = ["train", "ppo", "--dataset", "openings", "--model", given.policy]
    best = fastest(given, partial(trl, rollouts=32, max_completion_length=16), {"dtype": dtypes()})
    ours = partial(lab, given, *words, *(f"{name}={value}" for name, value in own.items()))
    got = in_turn(given, {"lab": ours, "TRL 1.12": partial(trl, **best)})
    return faster("PPO against TRL 1.12", got["lab"], got["TRL 1.12"], 3)


def generation(given: argparse.Namespace) -> Targets:
    sampling = Sampling(max_new_tokens=ANSWER_TOKENS).model_dump(
        include={"max_new_tokens", "temperature", "top_p"}
    )
    prompts = instructions(given)
    theirs = partial(stock, "generation", model=given.model, prompts=prompts, n=4, **sampling)
    # A trial has all of the prompts, since the best batch depends on how their lengths differ.
    best = fastest(given, theirs, {"dtype": dtypes(), "at_once": [16, 8, 4]})
    got = in_turn(given, {"lab": partial(lab_generation, given), "transformers": partial(theirs, **best)})
    return faster("generation against transformers", got["lab"], got["transformers"], 5)


def chat(given: argparse.Namespace) -> Targets:
    """In seconds for each token, once the model is loaded. The sides draw other answers."""
    prompts, engine = instructions(given)[: given.chats], LanguageModel.load(given.model)
    chats, sampling = list(map(user_turn, prompts)), Sampling(max_new_tokens=ANSWER_TOKENS)
    templated = [engine.renderer.tokenizer.decode(engine.renderer.prompt_ids(turns)) for turns in chats]
    kinds = ["F32", "F16"] if dtypes() == ["float32"] else ["F16", "BF16"]

    def per_token(**changes: Any) -> float:
        asked = sampling.model_copy(update=changes)
        next(engine.stream(user_turn("Load"), asked))
        started = time.perf_counter()
        tokens = sum(1 for turns in chats for _ in engine.stream(turns, asked))
        return (time.perf_counter() - started) / tokens

    with llama_cpp_peer.served(given.model, given.ws.path, kinds) as peer:
        sides = {"lab": per_token, "lab in int8": partial(per_token, int8=True)}
        got = in_turn(given, sides | {kind: partial(peer, kind, templated, sampling) for kind in kinds})
    targets: Targets = {}
    for kind in kinds:
        targets |= faster(f"one chat against llama.cpp in {kind}", got["lab"], got[kind], 1)
    return targets


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


def sharing(given: argparse.Namespace, name: str, work: Side) -> Targets:
    """What a busy neighbour costs, and what giving way to one costs without one."""
    quiet, fixed = partial(work, given), {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    sides = {"busy": busy_neighbour()(quiet), "quiet": quiet, "fixed threads": partial(quiet, env=fixed)}
    got = in_turn(given, sides)
    busy, cost = got["busy"] / got["quiet"], got["quiet"] / got["fixed threads"] - 1
    return {
        f"{name} beside a busy process: {busy:.2f} times as long (target 1.8)": busy <= 1.8,
        f"{name} on a quiet machine: {cost:+.0%} against fixed threads (target 5%)": cost <= 0.05,
    }


def shared_generation(given: argparse.Namespace) -> Targets:
    instructions(given)
    return sharing(given, "generating", lab_generation)


def shared_dpo(given: argparse.Namespace) -> Targets:
    pandalm_pairs(given)
    return sharing(given, "training", lab_dpo)


if __name__ == "__main__":
    lines = {line.__name__: line for line in (generation, dpo, ppo, chat, shared_generation, shared_dpo)}
    sizes = {"rounds": 3, "tune": 0, "prompts": 32, "chats": 3, "pairs": 48, "rollouts": 64}
    models = {"model": SMALL_MODEL, "policy": "distilbert/distilgpt2"}
    with experiment(__doc__, ABOUT_DATA, lines=",".join(lines), peer="", **models, **sizes) as given:
        targets: Targets = {}
        for name in given.lines.split(","):
            print(name, flush=True)
            targets |= lines[name](given)
        conclude(targets)
