"""Several runs under one torchrun, which saves starting it for each."""

import os
import sys
from pathlib import Path

from lab import worker
from lab.runs.folder import RunFolder


def allow_fsdp_on_cpus():
    """accelerate would fall back to DDP, which is why the lab refuses. FSDP2 itself runs on gloo."""
    from accelerate.state import AcceleratorState, DistributedType, PartialState

    from lab.train import strategy

    start = AcceleratorState.__init__

    def start_with_fsdp(state, *args, fsdp_plugin=None, **options):
        start(state, *args, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin:
            state.distributed_type = PartialState._shared_state["distributed_type"] = DistributedType.FSDP
            state.fsdp_plugin = fsdp_plugin

    AcceleratorState.__init__ = start_with_fsdp
    strategy.check_hardware = lambda *_, **__: None


if os.environ.get("FSDP_ON_CPUS"):
    allow_fsdp_on_cpus()
sys.exit(not all(worker.work(RunFolder(Path(path))) for path in sys.argv[1:]))
