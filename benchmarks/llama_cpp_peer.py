"""llama.cpp's server as a peer for generation, asked through the lab's endpoint client."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers.utils.hub import cached_file

from lab.config.sampling import Sampling
from lab.inference import references
from lab.load import engine_for
from lab.models.export import gguf_file
from lab.models.export.prompts import Prompts
from lab.store.database import Database
from lab.types import no_progress

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import runtimes


def convert(model: str, folder: Path, dtype: str) -> Path:
    """The model as GGUF, in float32 or bfloat16. It must have been downloaded."""
    source = Path(str(cached_file(model, "config.json"))).parent
    half, wanted = folder / "f16.gguf", folder / f"{dtype}.gguf"
    gguf_file.write(source, half, "peer", "f16", Prompts.of(source), Sampling(), no_progress)
    kind = {"float32": "F32", "bfloat16": "BF16"}[dtype]
    subprocess.run([runtimes.program("llama-quantize"), half, wanted, kind], check=True, capture_output=True)
    return wanted


@contextmanager
def served(file: Path, flash: str) -> Iterator[Any]:
    """The server, as an engine for one chat."""
    options = "--threads", str(torch.get_num_threads()), "--parallel", "1", "--flash-attn", flash
    with runtimes.llama_server(file, *options) as server, TemporaryDirectory() as root:
        db = Database(Path(root))
        yield engine_for(db, references.resolve(db, f"{server.url}/v1?model=peer"))
