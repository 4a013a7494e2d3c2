"""llama.cpp's server as a peer for generation, asked through the lab's endpoint client."""

import subprocess
import sys
from collections.abc import Callable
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
from lab.models.language import LanguageModel
from lab.store.database import Database
from lab.types import no_progress

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import runtimes

_SLOT_TOKENS = 512


def convert(model: str, folder: Path) -> dict[str, Path]:
    """The model as GGUF, in f32 and in q8_0."""
    LanguageModel.load(model)  # Which downloads the files that are needed, and no others.
    source = Path(str(cached_file(model, "config.json"))).parent
    files = {kind: folder / f"{kind}.gguf" for kind in ("f16", "f32", "q8_0")}
    for kind in ("f16", "q8_0"):
        gguf_file.write(source, files[kind], "peer", kind, Prompts.of(source), Sampling(), no_progress)
    widen = runtimes.program("llama-quantize"), files["f16"], files["f32"], "F32"
    subprocess.run(widen, check=True, capture_output=True)
    return files


def served(
    file: Path,
    work: Callable[..., dict[str, float]],
    *arguments: Any,
    slots: int,
    flash: str,
    **sampling: Any,
) -> dict[str, float]:
    """A function of `answering`, with the server as its engine."""
    options = {
        "--threads": torch.get_num_threads(),
        "--parallel": slots,
        "--ctx-size": slots * _SLOT_TOKENS,
        "--flash-attn": flash,
    }
    words = (str(word) for option in options.items() for word in option)
    with runtimes.llama_server(file, *words) as server, TemporaryDirectory() as root:
        db = Database(Path(root))
        endpoint = references.resolve(db, f"{server.url}/v1?model=peer&concurrency={slots}&timeout=3600")
        return work(*arguments, engine=engine_for(db, endpoint), **sampling)
