"""All of the work that needs a GPU, in under 8 minutes on one with 80 GB and 16 cores.

The most telling steps come first. Each writes its results and tracebacks to OUT as they come, so a run that
is cut short keeps them. With no GPU it rehearses the same steps on the CPU, with tiny models.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from lab.runs import devices, processes

ROOT = Path(__file__).parents[1]


def steps(gpu: bool) -> dict[str, tuple[list[str], int]]:
    """Python's arguments for each, and its limit in seconds."""
    files = ["tests/models/test_flash.py", "tests/train/test_bf16.py", "tests/train/test_gpu.py"]
    workers = f"--numprocesses={max(1, (os.cpu_count() or 1) - 2)}"
    tests = [
        "-m",
        "pytest",
        *files,
        "-m",
        "gpu" if gpu else "not gpu",
        workers,
        "-p",
        "at_once",
        "--tb=short",
    ]

    def speed(lines: str, shapes: str) -> list[str]:
        return ["benchmarks/gpu_speed.py", "--lines", lines, "--shapes", shapes if gpu else "tiny"]

    return {
        "tests": (tests, 170),
        "speed-1.5B": (speed("dpo,generation,memory", "Qwen2.5-1.5B"), 130),
        "speed-4B": (speed("dpo,generation,memory", "Qwen3-4B"), 175),
    }


def run(arguments: list[str], log: Path, limit: int) -> str:
    log.unlink(missing_ok=True)
    process = processes.spawn(arguments, log, {"PYTHONSAFEPATH": "", "USE_HUB_KERNELS": "NO"})
    try:
        return "FAILED or missed a target" if process.wait(limit) else "passed"
    except subprocess.TimeoutExpired:
        return "TIMED OUT"
    finally:
        processes.end(process.pid)


def main() -> None:
    known = steps(devices.available()[0].name.startswith("cuda"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--steps", default=",".join(known), help="Default: %(default)s")
    given = parser.parse_args()
    out, failed = given.out.resolve(), False
    out.mkdir(parents=True, exist_ok=True)
    os.chdir(ROOT)
    for name in given.steps.split(","):
        (arguments, limit), started = known[name], time.monotonic()
        outcome = run(arguments, out / f"{name}.log", limit)
        print(f"{name}: {outcome} in {time.monotonic() - started:.0f} s", flush=True)
        failed |= outcome != "passed"
    sys.exit(failed)


if __name__ == "__main__":
    main()
