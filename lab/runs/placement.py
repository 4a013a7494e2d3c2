"""Where a run will train, and whether it can have what it asks for there."""

from importlib.util import find_spec
from pathlib import Path

from lab.config.stages import RunConfig
from lab.errors import LabError
from lab.runs.devices import SMALL_MODEL
from lab.runs.launchers import launcher_of


def place(root: Path, config: RunConfig) -> list[str]:
    """What the run will hold in the queue, such as this machine's devices."""
    _require_extras(config)
    return launcher_of(dict(config)).place(root, config)


def default_model(root: Path, config: RunConfig) -> str:
    """One that suits the devices that the run would get, which may be on other machines."""
    launcher, placed = launcher_of(dict(config)), place(root, config)
    on_cpu = ["cpu"] in (placed, launcher.settled(config, placed).devices)
    return SMALL_MODEL if on_cpu else launcher.default_model(root)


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
