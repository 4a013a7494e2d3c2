"""A run records its datasets' names of the time. A rename changes no run, so today's are looked up."""

from collections.abc import Sequence
from dataclasses import replace

from lab.runs.records import RunSpec
from lab.store.datasets import Settings


def with_current_names(spec: RunSpec, datasets: Sequence[Settings]) -> RunSpec:
    """One that has been deleted keeps its old name, even if a later dataset has taken its key."""
    current = {dataset.key: dataset.name for dataset in datasets if dataset.created <= spec.created}
    names = {name: current.get(key, name) for name, key in spec.dataset_keys.items()}
    config = spec.config
    if ptx := config.get("ptx_dataset"):
        config = {**config, "ptx_dataset": names.get(ptx, ptx)}
    return replace(spec, dataset=spec.dataset and names.get(spec.dataset, spec.dataset), config=config)
