"""What a launcher has to do. Every supervisor imports this package, so it imports nothing heavy."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lab.errors import LabError
from lab.runs import devices
from lab.runs.folder import RunFolder

if TYPE_CHECKING:
    from lab.config.stages import RunConfig


class Command(NamedTuple):
    arguments: list[str]
    """Python's."""
    env: dict[str, str]


class Launcher(ABC):
    by_hand = False
    """Whether the user starts the processes, so that the run has no supervisor."""
    has_scheduler = False
    """Whether a run stays queued once its command has started, until the scheduler finds it room."""
    restarts = False
    """Whether it restarts a run that loses a worker. The other workers then record no failure."""
    grace_seconds = 0
    """How long its command gets to end its workers, at a stop that saves nothing."""

    @abstractmethod
    def place(self, root: Path, config: "RunConfig") -> list[str]:
        """What the run holds in the lab's queue. It raises `LabError` if the run could never start."""

    def settled(self, config: "RunConfig", placed: list[str]) -> "RunConfig":
        """With whatever `place` chose that a resume must keep."""
        return config

    def default_model(self, root: Path) -> str:
        """For a run that is not kept to CPUs."""
        return devices.default_model()

    def command(self, folder: RunFolder) -> Command:
        """What the supervisor starts and watches."""
        raise LabError(f'"{folder.name}" has to be started by hand.')


def check_hardware(config: "RunConfig", *, cuda: bool) -> None:
    """accelerate would quietly turn a sharded strategy on a CPU into plain DDP."""
    if not cuda and config.strategy not in ("single", "ddp"):
        raise LabError(f"strategy={config.strategy} needs CUDA GPUs. On a CPU, use single or ddp.")
    if not cuda and config.qlora:
        raise LabError("qlora=true needs a CUDA GPU. Leave it off, or choose another preset.")
