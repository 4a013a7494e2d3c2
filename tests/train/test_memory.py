import pytest
import torch
from transformers import AutoModel

from lab.config.stages import PPOConfig
from lab.models import loading
from lab.train import memory
from lab.train.strategy import Ranks

CPU = torch.device("cpu")


def gigabytes(source):
    return 4 * AutoModel.from_pretrained(source).num_parameters() / 1e9


def test_the_estimate_counts_local_scorers_and_a_separate_critic(tmp_path, tiny_model, tiny_encoder):
    def estimate(**settings):
        config = PPOConfig(**{"reward": "callable:kindness", "lora": False, **settings})
        ranks = Ranks(0, 1, CPU, False)
        return memory.estimate(tmp_path, loading.load_config(tiny_model), config, ranks, bf16=False)

    alone, policy = estimate(), gigabytes(tiny_model)
    assert alone.fixed_gb == pytest.approx(5 * policy)  # Weights, gradients, two moments and the reference.
    scorers = [f"reward:{tiny_encoder}", f"llm:{tiny_model}", "llm:http://127.0.0.1:1/v1?model=judge"]
    scored, with_critic = estimate(reward=scorers), estimate(critic=tiny_model)
    assert scored.fixed_gb - alone.fixed_gb == pytest.approx(gigabytes(tiny_encoder) + policy)
    assert with_critic.fixed_gb - alone.fixed_gb == pytest.approx(4 * policy)
    assert with_critic.activations_gb == pytest.approx(2 * alone.activations_gb)
