"""The lab's PPO against TRL 1.12's: the reward that each reaches at the same KL, over several seeds.

Both get the same small policy and reward model, which are first trained here on the shipped stories.
"""

import json
from itertools import product
from statistics import fmean, stdev

import numpy as np

from harness import conclude, experiment, series
from lab import starter
from lab.models.reward import SETTINGS_KEY
from lab.starter import grammar
from ppo_peer import ABOUT_FOLDER, peer, shared_settings

WINDOW = 5
NEAREST = 12


def reward_at(kl: list[float], reward: list[float], wanted: float) -> float:
    """A line through the episodes whose smoothed KL is nearest, since single episodes are noisy."""
    smooth = np.convolve(kl, np.ones(WINDOW) / WINDOW, "valid")
    near = np.argsort(abs(smooth - wanted))[:NEAREST]
    return float(np.polyval(np.polyfit(smooth[near], np.array(reward)[near + WINDOW // 2], 1), wanted))


def plain_words(completions: list[str]) -> list[float]:
    return [sum(len(word) <= 3 for word in text.split()) for text in completions]


with experiment(__doc__, ABOUT_FOLDER, seeds=3) as given:
    ws, quiet = given.ws, {"samples": 0, "validation_share": 0}
    policy = ws.train("pretrain", dataset=starter.install(ws._db, "stories"), max_steps=150, **quiet).wait()
    data = ws.dataset("openings", create=True)
    prompts = [f"{name} the {animal}" for name, animal in product(grammar.NAMES, grammar.ANIMALS)][::7]
    data.add_prompts(prompts, split="train")
    data.generate(policy, 4, max_new_tokens=16)
    data.judge(plain_words)
    reward = ws.train("reward", model=policy, dataset=data, lora=False, **quiet).wait()
    folders = [str(run._folder.model) for run in (policy, reward)]
    offset = json.loads((reward._folder.model / "config.json").read_text())[SETTINGS_KEY]["offset"]

    curves: dict[str, list[tuple[list[float], list[float]]]] = {"lab": [], "TRL 1.12": []}
    for seed in range(given.seeds):
        settings = shared_settings(**{"rollouts": 1280, "seed": seed, **given.settings})
        run = ws.train(
            "ppo", model=policy, dataset=data, reward=reward, critic=reward, strength=1, **quiet, **settings
        ).wait()
        curves["lab"].append((series(run, "kl"), series(run, "reward")))
        other = peer(str(given.path), *folders, prompts, settings)
        curves["TRL 1.12"].append((other["kl"], [score - offset for score in other["reward"]]))

    for name, runs in curves.items():
        first, kl, last = (
            fmean(values)
            for values in zip(*((r[0], fmean(k[-WINDOW:]), fmean(r[-WINDOW:])) for k, r in runs), strict=True)
        )
        print(f"{name}: reward from {first:.2f} to {last:.2f}, at KL {kl:.2f}")
    reach = min(fmean(kl[-WINDOW:]) for runs in curves.values() for kl, _ in runs)
    targets = {}
    for kl in (reach / 3, 2 * reach / 3, reach):
        ours, theirs = ([reward_at(*curve, kl) for curve in runs] for runs in curves.values())
        shown = [f"{fmean(seeds):.2f} ± {stdev(seeds):.2f}" for seeds in (ours, theirs)]
        print(f"KL {kl:.2f}: lab {shown[0]}, TRL 1.12 {shown[1]}")
        targets[f"no lower at KL {kl:.2f}"] = fmean(ours) >= fmean(theirs) - max(stdev(ours), stdev(theirs))
    conclude(targets)
