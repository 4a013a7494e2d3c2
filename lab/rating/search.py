"""Finding prompts by their words."""

from itertools import islice

from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import Thread


def search(db: Database, dataset: str, text: str, limit: int = 20) -> list[Thread]:
    """The first prompts that hold every word of `text`, in any case, with their responses and votes."""
    words = text.casefold().split()
    # SQLite folds the case of ASCII only, and would also match the JSON around the text.
    found = (
        prompt
        for prompt in datasets.prompts(db, datasets.get(db, dataset).id)
        if all(any(word in turn["content"].casefold() for turn in prompt.messages) for word in words)
    )
    return [
        Thread(prompt, datasets.responses(db, prompt.id), votes.of_prompt(db, prompt.id))
        for prompt in islice(found, limit)
    ]
