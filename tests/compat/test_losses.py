"""At a fixed seed, the first release's recipes give the losses and gradient norms that it gave.

PPO's are those with its scores centred, which corrected its dependence on their offset.
"""

import json
from pathlib import Path

import pytest

import tiny

RECORDED = json.loads(Path(__file__).with_name("losses.json").read_text())
ONLINE = {"reward": "shorter", "rollout_batch_size": 8, "max_completion_length": 6}
SETTINGS = {"dpo": {"recipe": "standard"}, "ppo": ONLINE, "grpo": ONLINE}


@pytest.mark.parametrize("stage", ["sft", "reward", "dpo", "kto", "ppo", "grpo"])
def test_losses_at_a_fixed_seed_are_unchanged(train, stage):
    run = train(stage, seed=1, max_steps=4, learning_rate=3e-3, **SETTINGS.get(stage, {}))
    for metric in ("loss", "grad_norm"):
        # The tolerance is for other CPUs' rounding.
        assert tiny.series(run, metric) == pytest.approx(RECORDED[stage][metric], abs=1e-4, rel=1e-3)
