"""TRL options that a user passes through: which exist, and which the lab sets itself."""

from dataclasses import fields
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from lab.config.stages import RunConfig
from lab.errors import LabError, unknown

_RESERVED = {
    "the run's folder holds its files and checkpoints": (
        "output_dir resume_from_checkpoint save_only_model save_on_each_node load_best_model_at_end "
        "ignore_data_skip enable_jit_checkpoint auto_find_batch_size"
    ),
    "the lab loads the model, and sends it nowhere": (
        "model_init_kwargs trust_remote_code push_to_hub log_completions_hub_repo"
    ),
    "use devices, strategy and offload": "use_cpu fsdp fsdp_config deepspeed parallelism_config local_rank",
    "use activation_checkpointing": "gradient_checkpointing",
    "the lab tokenizes the same way in every stage": (
        "remove_unused_columns truncation_mode packing eval_packing packing_strategy padding_free "
        "dataset_kwargs dataset_text_field completion_only_loss assistant_only_loss chat_template_path "
        "chat_template_kwargs eos_token pad_token"
    ),
    "the lab caches reference log-probabilities itself": "precompute_ref_log_probs precompute_ref_batch_size",
    "use rollouts, rollout_batch_size and the weights in reward": (
        "generation_batch_size steps_per_generation reward_weights shuffle_dataset num_train_epochs"
    ),
    "rollouts come from the model itself, exactly as it is scored": (
        "top_p top_k min_p repetition_penalty generation_kwargs cache_implementation use_vllm "
        "use_transformers_continuous_batching use_transformers_paged"
    ),
}


def check(stage: str, config: RunConfig) -> dict[str, Any]:
    """The passed options with their values in the types that TRL declares."""
    import transformers
    import trl

    # PPO uses none of GRPO's own options, only those of every Trainer.
    trl_name = "SFTConfig" if stage == "pretrain" else type(config).__name__
    config_class = transformers.TrainingArguments if stage == "ppo" else getattr(trl, trl_name)
    types = {field.name: field.type for field in fields(config_class) if field.init}
    checked = {}
    for key, value in config.trl.items():
        if key not in types:
            raise unknown(f"{stage} setting", key, [*types, *type(config).model_fields, "preset"])
        for reason, keys in _RESERVED.items():
            if key in keys.split():
                raise LabError(f'"{key}" cannot be set here: {reason}.')
        checked[key] = _typed(key, value, types[key])
    return checked


def _typed(key: str, value: Any, declared: Any) -> Any:
    try:
        adapter = TypeAdapter(declared)
        # Some options take a bare string for a list of one, or a number where they declare text.
        loose = isinstance(value, str) and "list" in str(declared)
        return value if loose else adapter.dump_python(adapter.validate_python(value), mode="json")
    except ValidationError as error:
        raise LabError(f"{key}={value!r} is not valid. {error.errors()[0]['msg']}.") from None
    except PydanticUserError:
        return value
