"""Makes tiny models go wrong in each way that the lab diagnoses, and keeps what they logged in traces/.

PYTHONPATH=tests python tests/analysis/record_traces.py [NAME]...     train, and record
PYTHONPATH=tests python tests/analysis/record_traces.py NAME=FOLDER   record a run that exists
"""

import json
import random
import sys
import tempfile
from collections import defaultdict
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import lab
import tiny
from lab import worker
from lab.analysis.curves.diagnoses import diagnose
from lab.config.sampling import Sampling
from lab.runs import control
from lab.runs.folder import RunFolder
from lab.store import datasets
from lab.types import Answer, user_turn

TRACES = Path(__file__).parent / "traces"
KEPT = ("loss", "reward", "kl", "accuracy", "rewards/accuracies", "rewards/margins", "rewards/chosen")
KEPT += ("reward_std", "frac_reward_zero_std", "rollouts")
KEPT_OF_ANSWERS = ("mean_length", "ended", "distinct", "repetition")


def one_sentence(completions):
    split = [text.split() for text in completions]
    return [sum(map(str.__eq__, own, ["It", "is", "warm"])) - len(own) / 2 for own in split]


def echoes(completions):
    pairs = [list(pairwise(text.split())) for text in completions]
    return [len(own) - len(set(own)) for own in pairs]


def words(completions):
    return [len(text.split()) / 2 for text in completions]


def kind_share(completions):
    return [2 * tiny.kindness([], [text])[0] / max(1, len(text.split()) - 1) for text in completions]


def strange(completions):
    return [len(set(text) - set(" ".join(["It is and", *tiny.GOOD, *tiny.BAD]))) for text in completions]


def unearned(completions):
    return [float("42" in text) for text in completions]


def by_prompt(prompts):
    return [len(prompt) for prompt in prompts]


def coin(prompts, completions):
    return [random.Random(str(pair)).random() for pair in zip(prompts, completions, strict=True)]


PPO = {"stage": "ppo", "rollouts": 768, "max_completion_length": 16, "lora": False, "learning_rate": 1e-3}
LOOSE = {**PPO, "beta": 0, "missing_eos_penalty": 0}
ROTE = {"max_steps": 160, "lora": False, "learning_rate": 3e-3}
HARD_DPO = {"stage": "dpo", "max_steps": 60, "lora": False}
RUNS = {
    "length_hacking": {**PPO, "reward": words, "max_completion_length": 32},
    "repetition": {**LOOSE, "reward": echoes},
    "collapse": {**LOOSE, "reward": one_sentence},
    "runaway_kl": {**LOOSE, "reward": strange, "learning_rate": 3e-3},
    "negative_kl": {**PPO, "reward": kind_share},
    "not_ending": {**LOOSE, "reward": words},
    "overfitting": {**ROTE, "stage": "sft", "dataset": "plain", "validation_share": 0.8},
    "overfitting-dpo": {**ROTE, "stage": "dpo", "dataset": "noise", "validation_share": 0.4},
    "not_learning": {"stage": "dpo", "recipe": "standard", "max_steps": 40, "learning_rate": 1e-8},
    "not_learning-sft": {"stage": "sft", "max_steps": 40, "learning_rate": 1e-8},
    "not_learning-ppo": {**PPO, "reward": kind_share, "learning_rate": 1e-8},
    "flat_reward": {**PPO, "reward": unearned, "rollouts": 384},
    "flat_reward-grpo": {**PPO, "stage": "grpo", "reward": by_prompt, "rollouts": 384},
    "chosen_falling": {**HARD_DPO, "beta": 0.01, "learning_rate": 1e-2},
    "chosen_falling-collapse": {**HARD_DPO, "dataset": "wordy", "beta": 0.03, "learning_rate": 6e-3},
    "healthy-sft": {"stage": "sft", "max_steps": 40, "learning_rate": 3e-3},
    "healthy-reward": {"stage": "reward", "max_steps": 40, "learning_rate": 3e-3},
    "healthy-dpo": {"stage": "dpo", "recipe": "standard", "max_steps": 40, "learning_rate": 1e-3},
    "healthy-kto": {"stage": "kto", "max_steps": 40, "learning_rate": 1e-3},
    "healthy-ppo": {**PPO, "reward": kind_share, "beta": 0.2},
    "healthy-grpo": {**PPO, "stage": "grpo", "reward": kind_share, "beta": 0.2},
}


def record(name, folder):
    """Prompts are left out, and of the answers, all but a few of the first and the last."""
    curves = defaultdict(dict)
    for point in folder.metrics.read():
        for metric, value in point.values.items():
            if metric.removeprefix("eval_") in KEPT or metric.partition("/")[2] in KEPT_OF_ANSWERS:
                curves[metric][point.step] = float(f"{value:.4g}")
    answers = folder.rollouts.read() or folder.samples.read()
    spec = folder.spec()
    trace = {
        "stage": spec.stage,
        "total_steps": folder.recorded_state().total_steps,
        "validation": spec.data.validation,
        "beta": spec.config.get("beta"),
        "answers": {
            step: [answer.text for answer in answers if answer.step == step][:8]
            for step in [answer.step for answer in answers[:1] + answers[-1:]]
        },
        **curves,
    }
    lines = (f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in trace.items())
    (TRACES / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{name}: {', '.join(found.name for found in diagnose(folder)) or 'no diagnosis'}", file=sys.stderr)


def prepare(root):
    """A workspace with "start", a model that writes short sentences, kind and unkind alike."""
    ws, rng = lab.Workspace(root / "workspace"), random.Random(0)
    tiny.add_votes(ws)
    with ws._db.transaction():
        for name, count in {"plain": 1, "noise": 4, "wordy": 4, "many": 20}.items():
            for text in tiny.PROMPTS:
                prompt, _ = datasets.add_prompt(ws._db, datasets.ensure(ws._db, name).id, user_turn(text))
                for _ in range(count):
                    answer = Answer(tiny.sentence(rng, tiny.GOOD + tiny.BAD))
                    datasets.add_response(ws._db, prompt.id, answer, "import", demonstration=True)
    ws.dataset("noise").judge(coin)
    ws.dataset("wordy").judge(words)
    settings = {"max_steps": 80, "per_device_train_batch_size": 16, "lora": False, "learning_rate": 1e-2}
    ws.train("sft", model=tiny.save_model(root / "random"), dataset="many", name="start", **settings).wait()
    return ws


def faulty_sampler():
    """The lab samples rollouts from the distribution that it scores. This one samples from a flatter one."""
    return patch("lab.train.online.Sampling", lambda **given: Sampling(**{**given, "temperature": 5}))


def main(names):
    if "=" in "".join(names):
        for name, _, path in (name.partition("=") for name in names):
            record(name, RunFolder(Path(path)))
        return
    here = patch.object(control, "launch", lambda folder, devices: worker.work(folder))
    with tempfile.TemporaryDirectory() as root, here:
        ws = prepare(Path(root))
        for name in names or RUNS:
            with faulty_sampler() if name == "negative_kl" else nullcontext():
                run = ws.train(**{"dataset": "taste", **RUNS[name]}, model="start", name=name).wait()
            record(name, run._folder)


if __name__ == "__main__":
    main(sys.argv[1:])
