"""Finding prompts by their words and their columns."""

from collections.abc import Iterator
from itertools import islice

from lab.store import columns, datasets, votes
from lab.store.database import Database
from lab.types import Columns, Prompt, Split, Thread


def matching(
    db: Database, dataset: str, text: str, where: Columns, split: Split | None = None
) -> Iterator[Prompt]:
    """The prompts that hold every word of `text`, in any case, and have these values in their columns."""
    dataset_id, words = datasets.get(db, dataset).id, text.casefold().split()
    columns.check_names(db, dataset_id, where)
    # SQLite folds the case of ASCII only, and would also match the JSON around the text.
    return (
        prompt
        for prompt in datasets.prompts(db, dataset_id, split)
        if columns.matches(prompt.columns, where)
        and all(any(word in turn["content"].casefold() for turn in prompt.messages) for word in words)
    )


def search(db: Database, dataset: str, text: str, limit: int = 20) -> list[Thread]:
    """The first of the matching prompts, with their responses and votes."""
    return [votes.thread_of(db, prompt) for prompt in islice(matching(db, dataset, text, {}), limit)]
