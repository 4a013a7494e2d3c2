"""Finding prompts by their words and their columns."""

from collections.abc import Iterator

from lab.data.system_turns import shared_opening, system_of
from lab.store import columns, datasets
from lab.store.database import Database
from lab.types import Answer, Columns, Prompt, Split, without_system


def matching(
    db: Database, dataset: str, text: str, where: Columns, split: Split | None = None
) -> Iterator[Prompt]:
    """The prompts that hold every word of `text`, in any case, and have these values in their columns.

    A system prompt that most of them repeat is not searched, since it would match them all.
    """
    dataset_id, words = datasets.get(db, dataset).id, text.casefold().split()
    columns.check_names(db, dataset_id, where)
    shared = shared_opening(prompt.messages for prompt in datasets.prompts(db, dataset_id)) if words else ""
    # SQLite folds the case of ASCII only, and would also match the JSON around the text.
    return (
        prompt
        for prompt in datasets.prompts(db, dataset_id, split)
        if columns.matches(prompt.columns, where) and _holds(prompt, words, shared)
    )


def _holds(prompt: Prompt, words: list[str], shared: str) -> bool:
    texts = [Answer.of(turn).spelled for turn in without_system(prompt.messages)]
    said = "\n".join([system_of(prompt.messages).replace(shared, "", 1), *texts]).casefold()
    return all(word in said for word in words)
