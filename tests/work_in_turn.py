"""Several runs under one torchrun, which saves starting it for each."""

import sys
from pathlib import Path

from lab import worker
from lab.runs.folder import RunFolder

sys.exit(not all(worker.work(RunFolder(Path(path))) for path in sys.argv[1:]))
