"""Renaming a dataset, and with it all that knows it by name: comparisons, reward reports and runs."""

import json

from lab.data.copies import runs_on
from lab.errors import LabError
from lab.names import check_name
from lab.runs.folder import RunFolder, write_json
from lab.store import comparisons, datasets
from lab.store.comparisons import Setup
from lab.store.database import Database
from lab.types import digest


def rename(db: Database, old: str, new: str) -> None:
    check_name("dataset", new)
    with db.transaction():
        dataset = datasets.get(db, old)
        if datasets.find(db, new):
            raise LabError(f'There is already a dataset "{new}". Choose another name.')
        keys = {setup.id: _key(setup, new) for setup in comparisons.every(db) if setup.dataset == old}
        datasets.rename(db, dataset.id, new, keys)
    for run in runs_on(db.root, old):
        if run.spec().created >= dataset.created:  # An older one was trained on another of that name.
            _rename_in(run, old, new)


def _key(setup: Setup, dataset: str) -> str:
    """The key that `compare` will give it under the new name, so that asking again finds it.

    A judge whose name does not tell all of its identity gets a key that nothing will ask for.
    """
    asked = setup.scorer, [entrant.key for entrant in setup.entrants]
    known = setup.key == comparisons.key_of(setup.dataset, *asked)
    return comparisons.key_of(dataset, *asked) if known else digest(dataset, setup.key)


def _rename_in(run: RunFolder, old: str, new: str) -> None:
    path = run.path / "run.json"
    spec = json.loads(path.read_text(encoding="utf-8"))
    for holder, key in ((spec, "dataset"), (spec["config"], "ptx_dataset")):
        if holder.get(key) == old:
            holder[key] = new
    write_json(path, spec)
