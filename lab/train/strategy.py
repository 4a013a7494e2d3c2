"""Distributed training: DDP, FSDP2, or DeepSpeed ZeRO (Rajbhandari et al. 2019, arXiv:1910.02054)."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist

from lab.config.stages import RunConfig
from lab.errors import LabError
from lab.models import loading
from lab.runs.launchers.base import check_hardware

T = TypeVar("T")
_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Ranks:
    """This process's rank and device. It is all that a stage knows of the strategy."""

    rank: int
    world_size: int
    device: torch.device
    sharded: bool
    """Under FSDP or ZeRO, every rank must run the same number of forward passes."""

    @classmethod
    def of(cls, config: RunConfig, devices: list[str]) -> Self:
        devices = devices or config.devices
        device = torch.device("cpu") if "cpu" in devices else loading.best_device()
        if devices and device.type != devices[0].partition(":")[0]:
            raise LabError(f"torch cannot use {devices[0]}. Check that its build matches the GPU's driver.")
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(device)
        check_hardware(config, cuda=device.type == "cuda")
        world_size = int(os.environ.get("WORLD_SIZE", 1))
        nodes = world_size // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        misplaced = nodes != config.num_nodes and config.launcher != "ray"
        if misplaced or (world_size > 1 and config.strategy == "single"):
            raise LabError(
                f"The run asks for strategy={config.strategy} on {config.num_nodes} machine(s), but was "
                f"started as {world_size} process(es) on {nodes}."
            )
        sharded = config.strategy not in ("single", "ddp")
        return cls(int(os.environ.get("RANK", 0)), world_size, device, sharded)

    @property
    def is_main(self) -> bool:
        return self.rank == 0


def gather(value: T) -> list[T]:
    """An all-gather of Python objects: every rank's value, on every rank."""
    if not dist.is_initialized():
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def barrier() -> None:
    gather(None)


def arguments(config: RunConfig, ranks: Ranks) -> dict[str, Any]:
    """The TrainingArguments that select the strategy."""
    on_cpu = ranks.device.type == "cpu"
    values: dict[str, Any] = {
        "use_cpu": on_cpu,
        "dataloader_pin_memory": False,
        "ddp_timeout": _TIMEOUT_SECONDS,
        "ddp_find_unused_parameters": False,
        "ddp_broadcast_buffers": False,
    }
    if on_cpu and ranks.world_size > 1:
        values["ddp_backend"] = "gloo"
    if config.strategy == "fsdp":
        offload = config.offload == "all"
        sharding = {"version": 2, "state_dict_type": "SHARDED_STATE_DICT", "cpu_offload": offload}
        sharding["cpu_ram_efficient_loading"] = True  # Rank 0 sends its weights: see `sharding.load`.
        if offload and ranks.world_size > 1:
            # Only with these does accelerate 1.16's PartialState add gloo, to reduce offloaded tensors.
            os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_OFFLOAD_PARAMS="true", FSDP_VERSION="2")
        values |= {"fsdp": True, "fsdp_config": sharding}
    elif config.strategy in ("zero2", "zero3"):
        values["deepspeed"] = _deepspeed(config)
    return values


def verify(trainer: Any, config: RunConfig, ranks: Ranks) -> None:
    """Fail if accelerate has silently fallen back, as it does from FSDP to DDP on a CPU."""
    got = trainer.accelerator.distributed_type.value
    plain = ("NO", "MULTI_CPU", "MULTI_GPU")
    wanted = {"single": plain, "ddp": plain, "fsdp": ("FSDP",)}.get(config.strategy, ("DEEPSPEED",))
    if got not in wanted or trainer.accelerator.num_processes != ranks.world_size:
        raise LabError(
            f"strategy={config.strategy} on {ranks.world_size} process(es) was asked for, but accelerate "
            f"set up {got} on {trainer.accelerator.num_processes}. Check for ACCELERATE_* variables."
        )


def start_deepspeed(config: RunConfig) -> dict[str, Any]:
    """Join the ranks before TrainingArguments would, and give the config that partitioning needs."""
    import deepspeed

    deepspeed.init_distributed(auto_mpi_discovery=False, timeout=timedelta(seconds=_TIMEOUT_SECONDS))
    zero, bf16 = _deepspeed(config)["zero_optimization"], {"enabled": bool(config.bf16)}
    return {"train_micro_batch_size_per_gpu": 1, "bf16": bf16, "zero_optimization": zero}


def _deepspeed(config: RunConfig) -> dict[str, Any]:
    zero: dict[str, Any] = {"stage": int(config.strategy[-1])}
    if config.strategy == "zero3":
        zero["stage3_gather_16bit_weights_on_model_save"] = True
    if config.offload != "none":
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
    if config.offload == "all":
        zero["offload_param"] = {"device": "cpu", "pin_memory": True}
    from_trainer = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    return {
        **dict.fromkeys((*from_trainer, "gradient_clipping"), "auto"),
        "bf16": {"enabled": "auto"},
        "zero_optimization": zero,
        # torch's AdamW works on the CPU too, and DeepSpeedCPUAdam would need a compiler at run time.
        "zero_force_ds_cpu_optimizer": False,
    }
