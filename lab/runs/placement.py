"""Where a run will train, and whether this machine can give it what it asks for."""

from collections import Counter
from importlib.util import find_spec
from pathlib import Path

from lab.config.stages import RunConfig
from lab.errors import LabError, unknown
from lab.runs import devices, queue


def place(root: Path, config: RunConfig) -> list[str]:
    """The devices that the run will hold. None of this machine's, if it spans several machines."""
    _require_extras(config)
    if config.num_nodes > 1:
        return []
    present = [device.name for device in devices.available()]
    gpus = [name for name in present if name.startswith("cuda")]
    chosen = list(dict.fromkeys("cuda:0" if name == "cuda" else name for name in config.devices))
    for name in chosen:
        if name not in present:
            raise LabError(f"{unknown('device', name, [])} This machine has: {', '.join(present)}.")
    if not chosen and config.strategy != "single":
        chosen = gpus[: config.num_processes] or ["cpu"]
    elif not chosen:
        load = Counter(name for state in queue.active(root).values() for name in state.devices)
        chosen = [min(gpus, key=load.__getitem__) if gpus else present[0]]
    check_hardware(config, cuda=set(chosen) <= set(gpus))
    if len(chosen) > 1 and not set(chosen) <= set(gpus):
        raise LabError(f"A run cannot mix {' and '.join(chosen)}. Choose CUDA devices alone, or one other.")
    if chosen == ["mps"] and config.strategy != "single":
        raise LabError(f"strategy={config.strategy} cannot run on an Apple GPU. Use strategy=single.")
    if chosen != ["cpu"] and config.num_processes not in (None, len(chosen)):
        raise LabError(
            f"num_processes={config.num_processes} needs as many GPUs, and there are {len(chosen)}."
        )
    return chosen


def check_hardware(config: RunConfig, *, cuda: bool) -> None:
    """accelerate would quietly turn a sharded strategy on a CPU into plain DDP."""
    if not cuda and config.strategy not in ("single", "ddp"):
        raise LabError(f"strategy={config.strategy} needs CUDA GPUs. On a CPU, use single or ddp.")
    if not cuda and config.qlora:
        raise LabError("qlora=true needs a CUDA GPU. Leave it off, or choose another preset.")


def _require_extras(config: RunConfig) -> None:
    needs: dict[str, tuple[str, str]] = {
        name: (f"report_to={name}", name) for name in config.report_to if name != "none"
    }
    if config.qlora:
        needs["bitsandbytes"] = ("qlora=true", "qlora")
    if config.strategy.startswith("zero"):
        needs["deepspeed"] = (f"strategy={config.strategy}", "deepspeed")
    for module, (setting, extra) in needs.items():
        if find_spec(module) is None:
            gpu = " and a CUDA GPU" if extra in ("qlora", "deepspeed") else ""
            raise LabError(
                f"{setting} needs the lab's {extra} extra{gpu}. Install it with: pip install {module}"
            )
