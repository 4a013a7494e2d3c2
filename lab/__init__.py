"""RLHF Lab: generate, rate, train, and compare blind.

The names in `__all__`, with their attributes that have no leading underscore, are the public
Python API. Every submodule is private and may change in any release.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# TRL and the hub client read this when they are imported, and otherwise report every trainer built.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Otherwise transformers asks an online service to convert a repository that has only .bin weights.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")

if TYPE_CHECKING:
    from lab.api.comparison import Comparison as Comparison
    from lab.api.dataset import Dataset as Dataset
    from lab.api.run import Run as Run
    from lab.api.workspace import Workspace as Workspace
    from lab.errors import LabError as LabError
    from lab.errors import RunFailed as RunFailed
    from lab.train.live import LiveCallback as LiveCallback
    from lab.train.ppo.experience import Experience as Experience
    from lab.train.ppo.hooks import PPOCallback as PPOCallback

# Each is imported on first use, which keeps `import lab` instant and free of torch.
_HOMES = {
    "Comparison": "lab.api.comparison",
    "Dataset": "lab.api.dataset",
    "Experience": "lab.train.ppo.experience",
    "LabError": "lab.errors",
    "LiveCallback": "lab.train.live",
    "PPOCallback": "lab.train.ppo.hooks",
    "Run": "lab.api.run",
    "RunFailed": "lab.errors",
    "Workspace": "lab.api.workspace",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lab' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
