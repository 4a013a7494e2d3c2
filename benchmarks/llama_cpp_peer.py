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


def convert(model: str, folder: Path, dtype: str) -> dict[str, Path]:
    """The model as GGUF, in each format of that dtype's size. It must have been downloaded."""
    source, half = Path(str(cached_file(model, "config.json"))).parent, folder / "half.gguf"
    gguf_file.write(source, half, "peer", "f16", Prompts.of(source), Sampling(), no_progress)
    files = {kind: folder / f"{kind}.gguf" for kind in (["F32"] if dtype == "float32" else ["F16", "BF16"])}
    for kind, file in files.items():
        subprocess.run(
            [runtimes.program("llama-quantize"), half, file, kind], check=True, capture_output=True
        )
    return files


@contextmanager
def served(file: Path, flash: str) -> Iterator[Any]:
    """The server, as an engine for one chat."""
    options = "--threads", str(torch.get_num_threads()), "--parallel", "1", "--flash-attn", flash
    with runtimes.llama_server(file, *options) as server, TemporaryDirectory() as root:
        db = Database(Path(root))
        yield engine_for(db, references.resolve(db, f"{server.url}/v1?model=peer"))
