"""What this machine can do, as a report that is safe to paste in public."""

import getpass
import json
import os
import platform
import re
import shutil
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import TimeoutExpired
from tempfile import TemporaryDirectory
from typing import Any

from lab.config.stages import STAGES
from lab.runs import devices, installed, processes
from lab.types import Progress

_OFFLINE = {"HF_HUB_OFFLINE": "1", "LAB_ENCODER": "none"}
_POLL_SECONDS = 0.25


@dataclass
class Report:
    system: str
    versions: dict[str, str]
    code: str
    devices: list[str]
    gpus: list[str]
    """As their driver lists them. torch can use those that are also among the devices."""
    c_compiler: bool
    device: str | None = None
    dtype: str | None = None
    largest_model: str | None = None
    stages: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        return "\n".join(self.problems) or "Every stage works on this machine."

    @property
    def details(self) -> str:
        no_compiler = "none. On a GPU, sharded runs and models that fall back to the plain pass need one"
        lines = [
            f"System: {self.system}",
            f"Libraries: {', '.join(map(' '.join, self.versions.items()))}",
            f"The lab's code: {self.code}",
            *(f"Device: {device}" for device in self.devices),
            *(f"NVIDIA GPU: {gpu}" for gpu in self.gpus),
            f"C compiler: {'found' if self.c_compiler else no_compiler}",
        ]
        if self.device:
            lines.append(f"Models run on: {self.device}, in {self.dtype}")
            lines.append(f"Largest model that fits in free memory, for DPO: {self.largest_model or 'none'}")
            lines += ["", *map(self._line, self.stages)]
        return "\n".join(lines)

    def _line(self, result: dict[str, Any]) -> str:
        line = f"{result['stage']}: {'failed' if result['problem'] else 'passed'}"
        if result["value"] is None or self.dtype == "float32":
            return line
        return f"{line}, {result['metric']} {result['value']:.4g} against {result['float32']:.4g} in float32"


def examine(progress: Progress) -> Report:
    report = Report(
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        installed.versions((*installed.LIBRARIES, "gradio", "streamlit")),
        installed.code_hash(),
        [f"{one.name} ({one.label}, {one.memory_gb:.0f} GB)" for one in devices.available()],
        devices.drivers(),
        c_compiler=any(map(shutil.which, [os.environ.get("CC", ""), "gcc", "clang"])),  # As Triton looks.
    )
    if report.gpus and report.versions["torch"].endswith("+cpu"):
        report.problems.append("This build of torch cannot use the GPU. Install a CUDA build of torch.")
    for result in _checkup(progress):
        if problem := result.get("problem"):
            result["problem"] = anonymous(problem)
            report.problems.append(f"{result.get('stage', 'The check')} failed. {result['problem']}")
        if "stage" in result:
            report.stages.append(result)
        elif "device" in result:
            report.device, report.dtype = result["device"], result["dtype"]
            report.largest_model = result["largest_model"]
    return report


def anonymous(text: str) -> str:
    """A library's error may name anything."""
    for name, value in os.environ.items():
        if re.search("KEY|TOKEN|SECRET|PASSWORD", name) and len(value) >= 8:
            text = text.replace(value, "[key]")
    text = re.sub(r"\w+://[^\s\"']+|\b\d{1,3}(\.\d{1,3}){3}\b", "[address]", text)
    text = re.sub(r"(?<!\w)/[^\s\"']+", "[path]", text.replace(str(Path.home()) + "/", "/"))
    for name in (socket.gethostname(), getpass.getuser()):
        text = re.sub(rf"\b{re.escape(name)}\b", "[name]", text)
    return text


def _checkup(progress: Progress) -> list[dict[str, Any]]:
    """In a process of its own, so that a crash is a result, and the caller keeps none of the GPU's memory."""
    with TemporaryDirectory(prefix="lab-doctor-") as folder:
        (journal := Path(folder, "results.jsonl")).touch()
        command = ["-m", "lab.runs.tether", str(os.getpid()), "-m", "lab.workflows.checkup", str(journal)]
        child = processes.spawn(command, Path(folder, "log.txt"), _OFFLINE)
        try:
            while child.returncode is None:
                progress("Trying each stage", journal.read_bytes().count(b'{"stage"'), len(STAGES))
                with suppress(TimeoutExpired):
                    child.wait(_POLL_SECONDS)
        finally:
            if child.returncode is None:
                processes.end(child.pid)
                child.wait()
        results = [json.loads(line) for line in journal.read_bytes().splitlines()]
        if child.returncode:
            log = Path(folder, "log.txt").read_text(errors="replace").strip()
            said = log.rpartition("\n")[2][:300] if child.returncode > 0 else ""
            results.append({"problem": f"Its process ended with code {child.returncode}. {said}".strip()})
        return results
