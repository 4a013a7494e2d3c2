"""The machine's devices, found without importing torch."""

import os
import platform
import subprocess
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import psutil

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Both are Apache-2.0, ungated, and answer without a reasoning preamble. The larger is 8 GB in bf16.
_GPU_MODELS = [(20, "Qwen/Qwen3-4B-Instruct-2507"), (7, "Qwen/Qwen2.5-1.5B-Instruct")]


@dataclass(frozen=True)
class Device:
    name: str
    """As torch names it in this process: "cpu", "mps" or "cuda:0"."""
    label: str
    memory_gb: float
    uuid: str = ""


def available() -> list[Device]:
    """Best first."""
    memory = psutil.virtual_memory().total / 1e9
    apple = platform.system() == "Darwin" and platform.machine() == "arm64"
    cpu = Device("cpu", f"CPU, {os.cpu_count()} cores", memory)
    return [*_gpus(), *([Device("mps", "Apple GPU", memory)] if apple else []), cpu]


def free_ram() -> int:
    """In bytes. Loaded weights are mapped from their files, and the system counts such pages as available."""
    return psutil.virtual_memory().available - getattr(psutil.Process().memory_info(), "shared", 0)


def default_model() -> str:
    return model_for(max((gpu.memory_gb for gpu in _gpus()), default=0))


def model_for(memory_gb: float | None) -> str:
    """The default on a GPU with this much memory. None is for a GPU that has not been seen."""
    if memory_gb is None:
        return _GPU_MODELS[-1][1]
    return next((model for needed, model in _GPU_MODELS if memory_gb >= needed), SMALL_MODEL)


def drivers() -> list[str]:
    """Every NVIDIA GPU with its driver, whether or not torch can use it."""
    return [", driver ".join(card) for card in _nvidia_smi("name,driver_version")]


def gpu_use(uuid: str) -> float | None:
    """How busy a GPU is, in percent."""
    rows = _nvidia_smi("utilization.gpu", f"--id={uuid}")
    return float(rows[0][0]) if rows and rows[0][0].isdigit() else None


def _gpus() -> list[Device]:
    cards = _cards()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        wanted = [word.strip() for word in visible.split(",") if word.strip()]
        cards = [*cards, *(["", word, "MIG slice", ""] for word in wanted if word.startswith("MIG-"))]
        cards = [card for word in wanted for card in cards if word == card[0] or card[1].startswith(word)]
    return [
        Device(f"cuda:{index}", label, int(mebibytes) * 2**20 / 1e9 if mebibytes.isdigit() else 0, uuid)
        for index, (_, uuid, label, mebibytes) in enumerate(cards)
    ]


@cache
def _cards() -> list[list[str]]:
    return [] if version("torch").endswith("+cpu") else _nvidia_smi("index,uuid,name,memory.total")


def _nvidia_smi(fields: str, *options: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits", *options]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.split(", ") for line in output.splitlines()]
