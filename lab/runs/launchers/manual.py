"""Runs that wait until the user starts `lab.worker` on each machine, with torchrun or Slurm."""

from pathlib import Path
from typing import TYPE_CHECKING

from lab.runs.launchers.base import Launcher

if TYPE_CHECKING:
    from lab.config.stages import RunConfig


class ManualLauncher(Launcher):
    by_hand = True

    def place(self, root: Path, config: "RunConfig") -> list[str]:
        return []
