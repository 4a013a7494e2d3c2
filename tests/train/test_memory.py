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


def size_of(auto_class, source):
    return 4 * auto_class.from_pretrained(source).num_parameters()


def test_the_estimate_counts_local_scorers_and_a_separate_critic(tmp_path, tiny_model, tiny_encoder):
    def footprint(reward=(), **settings):
        config = PPOConfig(**{"reward": "callable:kindness", "lora": False, **settings})
        given = tmp_path, loading.load_config(tiny_model), config, Ranks(0, 1, CPU, False), FLOAT32
        return memory.workload(*given, [*map(parse, reward)]).footprint

    alone, body = footprint(), size_of(AutoModel, tiny_model)
    # Weights, gradients, two moments and the reference.
    assert alone.fixed == 5 * size_of(AutoModelForCausalLM, tiny_model)
    scorers = [f"reward:{tiny_encoder}", f"llm:{tiny_model}", "llm:http://127.0.0.1:1/v1?model=judge"]
    scored, with_critic = footprint(reward=scorers), footprint(critic=tiny_model)
    assert scored.fixed - alone.fixed == size_of(AutoModel, tiny_encoder) + body
    assert with_critic.fixed - alone.fixed == 4 * body
    assert with_critic.kept == 2 * alone.kept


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
