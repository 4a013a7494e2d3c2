"""Setting train prompts aside as test prompts, which is fair only before anything has learned from them."""

from lab.data.renamed import with_current_names
from lab.errors import LabError, Remedy
from lab.runs.folder import every
from lab.store import datasets, registry, rounds, splits
from lab.store.database import Database


def spare(db: Database, dataset: datasets.Settings) -> list[str]:
    """The questions that can be set aside. At least half stay, where a conversation is one question."""
    known = datasets.every(db)
    trained = any(with_current_names(run.spec(), known).dataset == dataset.name for run in every(db.root))
    if trained or rounds.every(db, dataset.id) or registry.found_for(db, dataset.id):
        return []
    return splits.untouched(db, dataset.id)[: splits.train_questions(db, dataset.id) // 2]


def set_aside(db: Database, dataset: datasets.Settings, count: int) -> int:
    """It counts the prompts that moved. One question under several system prompts moves whole."""
    with db.transaction():
        questions, before = spare(db, dataset), datasets.counts(db, dataset.id).test_prompts
        if not 0 < count <= len(questions):
            raise LabError(
                f"Cannot set aside {count:,} of the prompts of {dataset.name}, which can spare "
                f"{len(questions):,}. It can spare up to half of its train prompts, if nobody has rated "
                "them, and only before its first round, run or prompt search.",
                Remedy("Add new ones", "import", f"FILE --dataset {dataset.name} --split test"),
            )
        splits.make_test(db, dataset.id, questions[:count])
        return datasets.counts(db, dataset.id).test_prompts - before
