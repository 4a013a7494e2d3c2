"""Where a run's processes start: on this machine, by hand on several, or on a Ray cluster."""

from collections.abc import Mapping
from typing import Any

from lab.runs.launchers.base import Launcher
from lab.runs.launchers.cluster import RayLauncher
from lab.runs.launchers.local import LocalLauncher
from lab.runs.launchers.manual import ManualLauncher

_LAUNCHERS: dict[str, Launcher] = {"local": LocalLauncher(), "manual": ManualLauncher(), "ray": RayLauncher()}


def launcher_of(config: Mapping[str, Any]) -> Launcher:
    return _LAUNCHERS[config.get("launcher") or ("manual" if config.get("num_nodes", 1) > 1 else "local")]
