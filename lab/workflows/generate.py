"""A model's responses to a dataset's prompts."""

import os

from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.load import load_engine
from lab.runs import sources
from lab.store import datasets
from lab.store.database import Database
from lab.types import DatasetInfo, Progress, Split

_RESPONSES_PER_SAVE = 256


def generate(
    db: Database,
    dataset: DatasetInfo,
    model: str | os.PathLike[str],
    n: int,
    split: Split | None,
    sampling: Sampling,
    progress: Progress,
) -> int:
    """Bring each prompt up to `n` responses from this model, and count those added."""
    if n < 1:
        raise LabError(f"n={n} is not valid. Ask for at least one response per prompt.")
    name = sources.reference(db.root, os.fspath(model))
    sources.resolve_model(db.root, name)
    prompts = list(datasets.prompts(db, dataset.id, split))
    if not prompts:
        kind = f"{split} prompts" if split else "prompts"
        raise LabError(f'"{dataset.name}" has no {kind}. Add some: lab import FILE --dataset {dataset.name}')
    missing = {
        p.id: n - sum(r.source == name for r in datasets.responses(db, p.id).values()) for p in prompts
    }
    waiting = [prompt for prompt in prompts if missing[prompt.id] > 0]
    if not waiting:
        return 0
    progress("Loading the model", 0, 0)
    engine, added, size = load_engine(db.root, name), 0, max(1, _RESPONSES_PER_SAVE // n)
    for start in range(0, len(waiting), size):
        part = waiting[start : start + size]

        def told(what: str, done: int, _: int, before: int = start * n) -> None:
            progress(what, before + done, len(waiting) * n)

        written = engine.generate([prompt.messages for prompt in part], sampling, n, told)
        with db.transaction():
            for prompt, answers in zip(part, written, strict=True):
                for answer in answers:
                    if (
                        missing[prompt.id]
                        and datasets.add_response(db, prompt.id, answer, name, sampling=sampling)[1]
                    ):
                        missing[prompt.id] -= 1
                        added += 1
    return added
