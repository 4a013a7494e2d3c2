import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForCausalLM, GenerationConfig

import tiny
from lab.config.stages import DPOConfig, PPOConfig
from lab.models import loading
from lab.models.precision import FLOAT32
from lab.scoring.specs import parse
from lab.train import memory, sharding
from lab.train.strategy import Ranks

CPU = torch.device("cpu")


def gigabytes(source):
    return 4 * AutoModel.from_pretrained(source).num_parameters() / 1e9


def test_the_estimate_counts_local_scorers_and_a_separate_critic(tmp_path, tiny_model, tiny_encoder):
    def estimate(reward=(), **settings):
        config = PPOConfig(**{"reward": "callable:kindness", "lora": False, **settings})
        ranks = Ranks(0, 1, CPU, False)
        return memory.estimate(
            tmp_path, loading.load_config(tiny_model), config, ranks, FLOAT32, [*map(parse, reward)]
        )

    alone, policy = estimate(), gigabytes(tiny_model)
    assert alone.fixed_gb == pytest.approx(5 * policy)  # Weights, gradients, two moments and the reference.
    scorers = [f"reward:{tiny_encoder}", f"llm:{tiny_model}", "llm:http://127.0.0.1:1/v1?model=judge"]
    scored, with_critic = estimate(reward=scorers), estimate(critic=tiny_model)
    assert scored.fixed_gb - alone.fixed_gb == pytest.approx(gigabytes(tiny_encoder) + policy)
    assert with_critic.fixed_gb - alone.fixed_gb == pytest.approx(4 * policy)
    assert with_critic.activations_gb == pytest.approx(2 * alone.activations_gb)


def test_under_fsdp_only_rank_0_holds_weights_and_the_ranks_agree_on_the_rest(tmp_path):
    source = tiny.save_model(tmp_path, tie_word_embeddings=True)
    GenerationConfig(eos_token_id=[1, 7]).save_pretrained(source)
    first, second = (
        sharding.load(AutoModelForCausalLM, source, torch.bfloat16, DPOConfig(strategy="fsdp"), ranks)
        for ranks in (Ranks(0, 2, CPU, True), Ranks(1, 2, CPU, True))
    )
    assert all(weight.is_cpu for weight in first.parameters())
    assert all(weight.is_meta for weight in second.parameters())
    layouts = [
        [(name, w.shape, w.dtype) for name, w in model.named_parameters()] for model in (first, second)
    ]
    assert layouts[0] == layouts[1] and second.generation_config.eos_token_id == [1, 7]
    assert_close(dict(second.named_buffers()), dict(first.named_buffers()), atol=0, rtol=0)
    assert not hasattr(second, "hf_device_map")  # Trainer would take it for model parallelism.
