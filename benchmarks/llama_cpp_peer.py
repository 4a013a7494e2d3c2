"""llama.cpp as a peer for one chat, in Ollama's build, which has kernels for each kind of processor.

conda-forge's own llama.cpp 9222 is compiled with no AVX at all, and takes several times as long.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from transformers.utils.hub import cached_file

from lab.config.sampling import Sampling
from lab.models.export import gguf_file
from lab.models.export.prompts import Prompts
from lab.types import no_progress

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import runtimes


@contextmanager
def served(model: str, folder: Path, kinds: Sequence[str]) -> Iterator[Callable[..., float]]:
    """It gives a function from a kind of GGUF, templated prompts and sampling to the seconds per token.

    The model must have been downloaded.
    """
    source, half = Path(str(cached_file(model, "config.json"))).parent, folder / "half.gguf"
    gguf_file.write(source, half, "peer", "f16", Prompts.of(source), Sampling(), no_progress)
    with runtimes.ollama() as server:
        for kind in kinds:
            quantize = [runtimes.program("llama-quantize"), half, folder / "peer.gguf", kind]
            subprocess.run(quantize, check=True, capture_output=True)
            (folder / "Modelfile").write_text("FROM ./peer.gguf\n", encoding="utf-8")
            server.create(kind, folder)

        def answer(kind: str, prompt: str, tokens: int, sampling: Sampling) -> int:
            options = sampling.model_dump(include={"temperature", "top_p", "seed"})
            options |= {"num_predict": tokens, "num_thread": torch.get_num_threads(), "repeat_penalty": 1}
            return server.post("/api/generate", options, model=kind, prompt=prompt, raw=True)["eval_count"]

        def per_token(kind: str, prompts: Sequence[str], sampling: Sampling) -> float:
            answer(kind, "Load", 1, sampling)
            started = time.perf_counter()
            tokens = sum(answer(kind, prompt, sampling.max_new_tokens, sampling) for prompt in prompts)
            return (time.perf_counter() - started) / tokens

        yield per_token
