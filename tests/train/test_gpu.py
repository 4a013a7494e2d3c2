"""What only a GPU can run. Run with: pytest -m gpu"""

from importlib.util import find_spec

import pytest
import torch
from transformers import TrainerCallback

import tiny
from cli.test_doctor import assert_every_stage_passes
from lab.runs import checkpoints
from train.test_bf16 import STAGES, assert_learned, model, start  # noqa: F401
from train.test_distributed import alone_and_sharded, assert_sharded_run_matches, work_on_two_nodes

# ruff: noqa: F811
pytestmark = pytest.mark.gpu


def needs(module):
    return pytest.mark.skipif(find_spec(module) is None, reason=f"needs {module}")


@needs("bitsandbytes")
@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_learns_with_qlora(ws, in_process, start, stage):
    assert_learned(
        ws, start(stage, lora=True, qlora=True, activation_checkpointing=True), "cuda", "Params4bit"
    )


def test_ppo_learns_with_its_buffer_and_frozen_models_offloaded(ws, start):
    reward = start("reward")
    assert_learned(
        ws, start("ppo", lora=False, reward=reward, critic=reward, offload_frozen=True, offload_buffer=True)
    )


@pytest.mark.parametrize(
    ("stage", "strategy", "offload", "seen"),
    [
        ("dpo", "ddp", "none", "MULTI_GPU"),
        *((stage, "fsdp", "none", "DTensor") for stage in ("sft", "reward", "dpo", "ppo")),
        *((stage, "fsdp", "all", "DTensor") for stage in ("reward", "dpo")),
        *(
            pytest.param(stage, strategy, offload, "DEEPSPEED", marks=needs("deepspeed"))
            for stage in ("sft", "reward", "dpo", "ppo")
            for strategy, offload in (("zero2", "optimizer"), ("zero3", "all"))
        ),
    ],
)
def test_each_strategy_learns_stops_and_resumes(ws, start, stage, strategy, offload, seen):
    run = start(stage, stop_at=3, strategy=strategy, offload=offload, lora=stage in ("sft", "ppo"))
    assert run.status == "stopped" and checkpoints.latest(run._folder).step == 4
    assert_learned(ws, run.resume().wait(), seen)
    steps = run.metrics().query("name == 'loss'")["step"].tolist()
    assert steps == list(range(1, run.step + 1))


@pytest.mark.parametrize("strategy", ["fsdp", pytest.param("zero3", marks=needs("deepspeed"))])
@pytest.mark.parametrize(("stage", "lora"), [("dpo", False), ("dpo", True), ("reward", False), ("ppo", True)])
def test_two_ranks_shard_what_rank_0_loads(voted, model, tmp_path, in_process, strategy, stage, lora):
    # NCCL lets two ranks share a GPU only if it takes them for two hosts.
    loopback = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
    alone, run = alone_and_sharded(voted, model, strategy, stage, lora)
    work_on_two_nodes(
        [run], tmp_path / "log", [{"NCCL_HOSTID": f"host-{rank}", **loopback} for rank in (0, 1)]
    )
    assert_sharded_run_matches(alone, run)


def test_the_doctor_passes_every_stage(cli):
    report = assert_every_stage_passes(cli, "cuda:0")
    assert report["gpus"] and report["largest_model"]


class Neighbour(TrainerCallback):
    """Once the plan is made, it leaves this process too little of the card for it."""

    def on_train_begin(self, *args, **kwargs):
        torch.cuda.empty_cache()
        share = (torch.cuda.memory_reserved() + 1.1e9) / torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(share)


def test_a_run_that_really_runs_out_of_memory_carries_on(ws, in_process, tmp_path):
    source = tiny.save_model(tmp_path / "m", hidden_size=256, intermediate_size=4096, num_hidden_layers=8)
    tiny.add_rows(ws, "long", [{"prompt": str(n), "response": f"{n} " + "z!" * 110} for n in range(64)])
    settings = {"per_device_train_batch_size": 64, "max_steps": 2, "validation_share": 0, "samples": 0}
    try:
        run = ws.train("sft", model=source, dataset="long", callbacks=[Neighbour()], **settings)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert run.status == "finished" and "ran out of memory" in " ".join(run.to_dict()["notes"])
