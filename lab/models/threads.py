"""torch's threads follow the cores that other programs leave free.

Every operation waits for its slowest thread, so one thread too many on a busy machine holds up all the rest.
"""

import os
import time
from typing import NamedTuple

import psutil
import torch

_EVERY_SECONDS = 0.5


class _Reading(NamedTuple):
    when: float
    cores: int
    others_seconds: float
    """The CPU time that other processes have had on the cores that this one may use."""


def _read() -> _Reading:
    times = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    busy = [own.user + own.nice + own.system for core, own in enumerate(times) if core in allowed]
    return _Reading(time.monotonic(), len(busy), sum(busy) - time.process_time())


class _Share:
    def __init__(self) -> None:
        self._most = self._threads = torch.get_num_threads()
        self._last = _read()

    def __call__(self) -> None:
        if "OMP_NUM_THREADS" in os.environ:
            return
        if time.monotonic() - self._last.when >= _EVERY_SECONDS:
            before, self._last = self._last, _read()
            taken = (self._last.others_seconds - before.others_seconds) / (self._last.when - before.when)
            self._threads = max(1, min(self._most, round(self._last.cores - taken)))
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)


share_cores = _Share()
"""Call it before each pass. It does nothing if OMP_NUM_THREADS fixes the number."""
