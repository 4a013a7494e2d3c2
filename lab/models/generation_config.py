"""The generation config of a model that the lab writes. It has the lab's sampling, not its base's."""

from typing import Any

from transformers import GenerationConfig

from lab.config.sampling import Sampling


def settings(sampling: Sampling) -> dict[str, Any]:
    """transformers' own default adds a top-k. vLLM reads the temperature, and not `do_sample`."""
    if not sampling.temperature:
        return {"do_sample": False, "temperature": 0.0}
    return {"do_sample": True, "temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0}


def reset(model: Any, tokenizer: Any) -> None:
    """transformers loads a config that it refuses to save, such as one with a temperature and no sampling."""
    model.generation_config = GenerationConfig(
        bos_token_id=model.generation_config.bos_token_id,
        eos_token_id=model.generation_config.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        **settings(Sampling()),
    )
