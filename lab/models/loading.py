"""Loading tokenizers and weights, with a message that says what to do when it fails."""

import gc
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers
from transformers import AutoConfig, AutoTokenizer
from transformers.utils.hub import cached_file, extract_commit_hash

from lab.errors import LabError
from lab.runs import failures

# transformers 5.27's from_pretrained defaults to use_kernels=True, which on a GPU downloads hub kernels.
WEIGHTS_ONLY = {"use_safetensors": True, "trust_remote_code": False, "use_kernels": False}
_FAILURES = {
    r"GatedRepo|gated repo": "is gated. Accept its terms on huggingface.co, then log in with: hf auth login",
    r"RepositoryNotFound|not a valid model identifier": (
        "was not found. Check the spelling; for a private model, log in with: hf auth login"
    ),
    r"trust_remote_code|custom code": "needs code of its own, which the lab never runs. Choose another.",
    r"safetensors": "has no readable safetensors weights, the only kind that the lab loads. Choose another.",
    r"LocalEntryNotFound|OfflineMode|ConnectError|couldn't connect": (
        "is not on this machine and could not be downloaded. Check its name and the network."
    ),
}
_COMMITS: ContextVar[Mapping[str, str]] = ContextVar("commits")


@contextmanager
def pinned(commits: Mapping[str, str]) -> Iterator[None]:
    """In this block, each of these hub ids means that commit, wherever its main branch has moved."""
    token = _COMMITS.set(commits)
    try:
        yield
    finally:
        _COMMITS.reset(token)


def revision_of(source: str | None) -> str | None:
    return _COMMITS.get({}).get(source or "")


def latest_commit(source: str) -> dict[str, str]:
    """For `pinned`. Empty for a folder, unless it is an adapter on a hub model."""
    name = base_of(source) or source
    if Path(name).is_dir():
        return {}
    with _explained(source):
        commit = extract_commit_hash(cached_file(name, "config.json"), None)
    return {name: commit} if commit else {}


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def load_config(source: str) -> Any:
    with _explained(source):
        name = base_of(source) or source
        return AutoConfig.from_pretrained(name, revision=revision_of(name), trust_remote_code=False)


def load_tokenizer(source: str) -> Any:
    has_own = (Path(source) / "tokenizer_config.json").is_file()
    with _explained(source):
        name = source if has_own else base_of(source) or source
        return AutoTokenizer.from_pretrained(name, revision=revision_of(name), trust_remote_code=False)


def load_weights(auto_class: Any, source: str, dtype: torch.dtype | str, **options: Any) -> Any:
    """A plain transformers model. A folder that holds an adapter is merged into its base."""
    base = base_of(source)
    with _explained(source), _quiet():
        name = base or source
        model = auto_class.from_pretrained(
            name, revision=revision_of(name), dtype=dtype, **WEIGHTS_ONLY, **options
        )
        if base:
            from peft import PeftModel

            model = PeftModel.from_pretrained(model, source).merge_and_unload()
    # cuDNN SDPA recompiles for each sequence length (pytorch/pytorch#155958), and packed rows vary.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return model.eval()


def is_classifier(config: Any) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in config.architectures or [])


def require_language_model(source: str) -> None:
    config = load_config(source)
    kinds = config.architectures or ["ForCausalLM"]
    if config.is_encoder_decoder or not kinds[0].endswith(("CausalLM", "LMHeadModel", "Generation")):
        raise LabError(f"{source} is a {kinds[0]}, which cannot write text. Choose a causal language model.")
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise LabError(
            f"{source} is a {kinds[0]}, which transformers cannot load for text alone. Choose another."
        )


def context_length(config: Any) -> int:
    return getattr(config.get_text_config(), "max_position_embeddings", None) or 1_000_000


def free_bytes(device: torch.device) -> int:
    """On a GPU, this includes what torch has cached and is not using."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def free_memory() -> None:
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()


def base_of(source: str) -> str | None:
    """The base model of a folder that holds only a LoRA adapter."""
    folder = Path(source)
    if (folder / "adapter_config.json").is_file() and not (folder / "config.json").is_file():
        from peft import PeftConfig

        return PeftConfig.from_pretrained(source).base_model_name_or_path
    return None


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        text = " ".join(f"{type(link).__name__} {link}" for link in failures.chain(error))
        found = (advice for pattern, advice in _FAILURES.items() if re.search(pattern, text))
        advice = next(found, f"cannot be loaded. {failures.of_error(error).removesuffix(failures.SEE_LOG)}")
        raise LabError(f'The model "{source}" {advice}') from error


@contextmanager
def _quiet() -> Iterator[None]:
    """A new reward head is expected, and from_pretrained would warn at length of its missing keys."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
