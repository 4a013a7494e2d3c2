"""Runs on this machine's devices, under torchrun if they are distributed."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from lab.errors import LabError, unknown
from lab.runs import devices, queue
from lab.runs.folder import RunFolder
from lab.runs.launchers.base import Command, Launcher, check_hardware

if TYPE_CHECKING:
    from lab.config.stages import RunConfig


class LocalLauncher(Launcher):
    def place(self, root: Path, config: "RunConfig") -> list[str]:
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
            raise LabError(
                f"A run cannot mix {' and '.join(chosen)}. Choose CUDA devices alone, or one other."
            )
        if chosen == ["mps"] and config.strategy != "single":
            raise LabError(f"strategy={config.strategy} cannot run on an Apple GPU. Use strategy=single.")
        if chosen != ["cpu"] and config.num_processes not in (None, len(chosen)):
            raise LabError(
                f"num_processes={config.num_processes} needs as many GPUs, and there are {len(chosen)}."
            )
        return chosen

    def command(self, folder: RunFolder) -> Command:
        config, wanted = folder.spec().config, folder.recorded_state().devices
        uuids = {device.name: device.uuid for device in devices.available()}
        env = {"CUDA_VISIBLE_DEVICES": ",".join(filter(None, map(uuids.get, wanted)))}
        command = ["-m", "lab.worker", str(folder.path)]
        if config["strategy"] != "single":
            count = config["num_processes"] or len(wanted)
            rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
            command = ["-m", "torch.distributed.run", f"--nproc-per-node={count}", *rendezvous, *command]
        return Command(command, env)
