"""A run's data, frozen: chosen from train prompts, split for validation, hashed and written."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lab.config.stages import PairsConfig, PPOConfig, Rows, RunConfig, SFTConfig, VotesConfig
from lab.data import groups
from lab.data.conversations import Conversations
from lab.errors import LabError, Remedy, unknown
from lab.openings import conversation_key, shared_openings
from lab.runs.folder import RunFolder
from lab.runs.records import DataSummary
from lab.store import datasets, rounds, votes
from lab.store.database import Database
from lab.tools import uses_tools
from lab.types import (
    Answer,
    Columns,
    Conversation,
    DatasetInfo,
    Example,
    Group,
    Pair,
    Thread,
    Vote,
    digest,
    question_keys,
    without,
)

_ENOUGH_VOTES = 50
_OPENINGS = "shared openings"
"""Their key for validation. It sorts after every hash, so no share of the prompts takes them."""
_ENOUGH_TEST_PROMPTS = 30
_MOST_VALIDATION_PROMPTS = 200
_MOST_CALLED = 32
_MOST_VALIDATION_CHARACTERS = 500_000
_UNITS = {"groups": "pairs", "prompts": "prompts", "text": "characters"}
_WHEN_EMPTY = {
    "text": "no plain text.",
    "examples": "no demonstrations or winning answers on train prompts. Import some, or vote on responses.",
    "groups": "no decided pairs on train prompts. Vote in the rating app.",
    "unpaired": "no good or bad examples on train prompts. Import some, or vote on responses.",
    "prompts": "no train prompts.",
}


@dataclass(frozen=True)
class Snapshot:
    """Rows are `Group`s, `Example`s, conversations or documents, as the stage's config says."""

    train: list[Any]
    validation: list[Any]
    ptx: list[str] = field(default_factory=list)
    """Pretraining text for PPO-ptx (Ouyang et al. 2022, arXiv:2203.02155)."""
    columns: dict[str, Columns] = field(default_factory=dict)
    """For a reward or a round's judge, the extra columns of prompts that have any, by their digest."""
    held_out: list[Conversation] = field(default_factory=list)
    """The validation prompts, where they were chosen in advance and so may have no rows."""
    called: list[Conversation] = field(default_factory=list)
    """For the checks for harm, some train prompts at which the log called a tool. They may have no rows."""
    vote_ids: list[int] = field(default_factory=list, compare=False)
    """The votes that it was made from. They are not written to the run's folder."""

    @property
    def column_names(self) -> list[str]:
        return sorted(set().union(*self.columns.values()))

    @property
    def has_tools(self) -> bool:
        rows = (row for row in (*self.train, *self.validation) if not isinstance(row, str))
        return any(uses_tools(getattr(row, "prompt", row)) for row in rows)

    def columns_of(self, prompts: Sequence[Conversation]) -> list[Columns]:
        return [self.columns.get(digest(prompt), {}) for prompt in prompts]


def take(
    db: Database,
    ref: datasets.DatasetRef,
    config: RunConfig,
    asked: Callable[[Conversation], Conversation] = list,
    held_out: Collection[int] = (),
    taught: Mapping[int, Sequence[Any]] | None = None,
) -> tuple[Snapshot, DataSummary]:
    """`asked` gives a prompt as the model is to get it. `held_out` ids replace `validation_share`.

    `taught` holds a round's rows by prompt id. Its judge has read every vote, and the rows take their place.
    """
    info = datasets.get(db, ref)
    dataset_id, dataset = info.id, info.name
    held: dict[str, list[Conversation]] = {}
    used: list[Vote] = []
    called: list[tuple[str, Conversation]] = []
    train: list[Any]
    columns = {}
    if config.rows == "text":
        train, validation = _split_text(
            list(datasets.texts(db, dataset_id, "train")), config.validation_share
        )
    else:
        by_prompt: dict[str, list[Any]] = {}
        every = []
        rivals, logged = rounds.rivals(db, dataset_id), datasets.logged_calls(db, dataset_id)
        threads = threads_for(db, info, config)
        shared = shared_openings(question_keys(thread.prompt.messages) for thread in threads)
        for stored in threads:
            thread = replace(stored, prompt=replace(stored.prompt, messages=asked(stored.prompt.messages)))
            key = _validation_key(stored.prompt.messages, thread.prompt.messages, shared)
            if thread.prompt.id in logged:
                called.append((key, thread.prompt.messages))
            if thread.prompt.id in held_out:
                held.setdefault(key, []).append(thread.prompt.messages)
            if taught is None:
                rows = _rows_of(thread, config, rivals)
            else:
                rows = [replace(row, prompt=asked(row.prompt)) for row in taught.get(thread.prompt.id, ())]
            every.append((thread.prompt.messages, rows))
            if rows or thread.prompt.id in (taught or ()):
                used += thread.votes
            if rows:
                by_prompt.setdefault(key, []).extend(rows)
            if (config.rows == "prompts" or taught) and thread.prompt.columns:
                for prompt in (thread.prompt.messages, *(row.prompt for row in rows if taught)):
                    columns[digest(prompt)] = dict(sorted(thread.prompt.columns.items()))
        train, validation = _split_prompts(by_prompt, config.validation_share, held)
        if isinstance(config, SFTConfig) and any(uses_tools(prompt) for prompt, _ in every):
            train = list(Conversations(every).to_learn(train))
    if not train:
        raise LabError(
            f'The dataset "{dataset}" has {_WHEN_EMPTY[config.rows]}', _remedy(dataset, config.rows)
        )
    ptx = _ptx_text(db, info, config)
    vote_ids = [vote.id for vote in used]
    held_prompts = [prompt for prompts in held.values() for prompt in prompts]
    # `_split_prompts` too holds out the first in this order, so few of these are trained on.
    calls = [
        prompt for _, prompt in sorted(called, key=lambda one: (one[0] not in held, one[0]))[:_MOST_CALLED]
    ]
    snapshot = Snapshot(train, validation, ptx, dict(sorted(columns.items())), held_prompts, calls, vote_ids)
    content = hashlib.sha256()
    for part in _files(snapshot).values():
        for line in _lines(part):
            content.update(line.encode())
        content.update(b"\0")
    return snapshot, DataSummary(
        hash=content.hexdigest()[:16],
        unit=_UNITS.get(config.rows, "examples"),
        train=_size(train),
        validation=_size(validation),
        votes=len(used),
        people=dict(Counter(vote.rater for vote in used if vote.kind == "person")),
        scorers=dict(Counter(vote.rater for vote in used if vote.kind == "scorer")),
        warnings=[
            *(_few_votes(config, len(used)) if taught is None else []),
            *_few_test_prompts(config, datasets.counts(db, dataset_id).test_prompts),
        ],
        labelled=taught is not None,
    )


def write(snapshot: Snapshot, folder: RunFolder) -> None:
    folder.data.mkdir(parents=True)
    for name, rows in _files(snapshot).items():
        with (folder.data / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(_lines(rows))


def read(folder: RunFolder, rows: Rows) -> Snapshot:
    train, validation = (
        [_record(rows, row) for row in stored_rows(folder, name)] for name in ("train", "validation")
    )
    ptx, columns, *more = (
        list(stored_rows(folder, name)) for name in ("ptx", "columns", "held_out", "called")
    )
    return Snapshot(train, validation, ptx, dict(columns), *more)


def stored_rows(folder: RunFolder, *names: str) -> Iterator[Any]:
    """The rows in these files of a run's frozen data, as JSON values."""
    for name in names:
        with suppress(FileNotFoundError), (folder.data / f"{name}.jsonl").open(encoding="utf-8") as file:
            yield from map(json.loads, file)


def trained_prompts(folder: RunFolder) -> set[str]:
    """The `question_keys` of every prompt in a run's frozen data."""
    rows = stored_rows(folder, "train", "validation", "held_out")
    prompts = (row["prompt"] if isinstance(row, dict) else row for row in rows)
    return {key for prompt in prompts if not isinstance(prompt, str) for key in question_keys(prompt)}


def _files(snapshot: Snapshot) -> dict[str, list[Any]]:
    """The rows of each file. Later kinds have one only if there are any, so old runs keep their hash."""
    later: dict[str, list[Any]] = {
        "columns": list(snapshot.columns.items()),
        "held_out": snapshot.held_out,
        "called": snapshot.called,
    }
    files = {"train": snapshot.train, "validation": snapshot.validation, "ptx": snapshot.ptx}
    return files | {name: rows for name, rows in later.items() if rows}


def threads_for(db: Database, dataset: DatasetInfo, config: RunConfig) -> list[Thread]:
    """The train prompts, with what a run with these settings may read of their answers and votes."""
    threads = _threads(db, dataset.id, config)
    return threads if dataset.reasoning else list(map(_without_reasoning, threads))


def _threads(db: Database, dataset_id: int, config: RunConfig) -> list[Thread]:
    if not isinstance(config, VotesConfig):
        return [Thread(prompt, {}, []) for prompt in datasets.prompts(db, dataset_id, "train")]
    with db.reading():
        threads = list(votes.threads(db, dataset_id, "train"))
    raters = {vote.rater for thread in threads for vote in thread.votes}
    for rater in config.exclude_raters:
        if rater not in raters:
            raise unknown("rater", rater, raters)
    kept = [groups.without_raters(t, config.exclude_raters, scorers=not config.scorer_votes) for t in threads]
    if isinstance(config, SFTConfig) and config.source == "demonstrations":
        return [Thread(thread.prompt, thread.responses, []) for thread in kept]
    return kept


def _without_reasoning(thread: Thread) -> Thread:
    prompt = replace(thread.prompt, messages=without(thread.prompt.messages, "reasoning_content"))
    responses = {id: replace(response, reasoning="") for id, response in thread.responses.items()}
    return Thread(prompt, responses, thread.votes)


def _validation_key(stored: Conversation, asked: Conversation, shared: Collection[str]) -> str:
    """The prompts of one conversation with tools hold each other's answers, so they are held out together."""
    if not uses_tools(stored):
        return digest("validation", asked)
    key = conversation_key(question_keys(stored), shared)
    return _OPENINGS if key in shared else digest("validation", key)


def _rows_of(thread: Thread, config: RunConfig, rivals: Mapping[int, Sequence[Answer]]) -> list[Any]:
    if isinstance(config, PairsConfig):
        group = groups.group_of(thread, config.pairs, rivals)
        return [group] if group else []
    if isinstance(config, SFTConfig):
        shown = [] if config.source == "winners" else groups.demonstrations_of(thread)
        return shown + [winner for winner in groups.winners_of(thread) if winner not in shown]
    return groups.unpaired_of(thread) if config.rows == "unpaired" else [thread.prompt.messages]


def _split_prompts(
    by_prompt: dict[str, list[Any]], share: float, held: Collection[str]
) -> tuple[list[Any], list[Any]]:
    """In order of a hash, so that stages and seeds agree on which prompts are held out."""
    keys = sorted(by_prompt)
    count = min(max(round(share * len(keys)), share > 0), len(keys) - 1, _MOST_VALIDATION_PROMPTS)
    held = set(held or keys[:count])
    train = [row for key in keys if key not in held for row in by_prompt[key]]
    return train, [row for key in keys if key in held for row in by_prompt[key]]


def _split_text(documents: list[str], share: float) -> tuple[list[str], list[str]]:
    """Hold out the end of the corpus, cutting a document only if it is larger than the whole share."""
    wanted = min(round(share * _size(documents)), _MOST_VALIDATION_CHARACTERS)
    train, held, missing = list(documents), [], wanted
    while missing > 0:
        document = train.pop()
        if len(document) > wanted:
            train.append(document[:-missing])
            document = document[-missing:]
        held.append(document)
        missing -= len(document)
    return train, held[::-1]


def _ptx_text(db: Database, dataset: DatasetInfo, config: RunConfig) -> list[str]:
    if not isinstance(config, PPOConfig) or not config.ptx_coef:
        return []
    source = datasets.get(db, config.ptx_dataset or dataset.id)
    if texts := list(datasets.texts(db, source.id, "train")):
        return texts
    name = source.name
    raise LabError(f'ptx_coef needs text, and the dataset "{name}" has no plain text.', _remedy(name, "text"))


def _remedy(dataset: str, rows: str) -> Remedy | None:
    return {
        "text": Remedy("Add some", "import", f"FILE --dataset {dataset} --as text"),
        "groups": Remedy("Or have a scorer vote", "judge", f"{dataset} --scorer S"),
        "prompts": Remedy("Add some", "import", f"FILE --dataset {dataset}"),
    }.get(rows)


def _few_votes(config: RunConfig, count: int) -> Iterator[str]:
    if config.rows in ("groups", "unpaired") and count < _ENOUGH_VOTES:
        yield f"Votes to learn from: only {count}. A taste usually takes {_ENOUGH_VOTES} or more."


def _few_test_prompts(config: RunConfig, count: int) -> Iterator[str]:
    if config.rows != "text" and count < _ENOUGH_TEST_PROMPTS:
        yield (
            f"Test prompts: only {count}. With fewer than {_ENOUGH_TEST_PROMPTS}, a verdict will "
            "often be undecided. Import more prompts."
        )


def _size(rows: Sequence[Any]) -> int:
    return sum(len(r.pairs) if isinstance(r, Group) else len(r) if isinstance(r, str) else 1 for r in rows)


def _lines(rows: Sequence[Any]) -> Iterator[str]:
    return (json.dumps(row, default=_fields) + "\n" for row in rows)


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, Group) and not record.scores:  # So that the same votes keep the same hash.
        return {name: value for name, value in vars(record).items() if name != "scores"}
    return record.to_dict() if isinstance(record, Answer) else vars(record)


def _record(rows: Rows, value: Any) -> Any:
    if rows == "groups":
        answers, pairs = map(Answer.from_dict, value["answers"]), (Pair(**p) for p in value["pairs"])
        return Group(value["prompt"], tuple(answers), tuple(pairs), tuple(value.get("scores", ())))
    if rows in ("examples", "unpaired"):
        return Example(value["prompt"], Answer.from_dict(value["answer"]), value["good"])
    return value
