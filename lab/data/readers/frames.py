"""Sources that already have typed columns: Parquet, DataFrames and Hugging Face datasets."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import IO, Any

from lab.data.layouts import values
from lab.data.rows import MAX_FILE_BYTES, BadFile, Row, Table, column_key, quoted
from lab.types import Split


def parquet(file: IO[bytes]) -> Table:
    import pyarrow.parquet

    source = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    groups = map(source.metadata.row_group, range(source.num_row_groups))
    if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
        raise BadFile(f"unpacks to more than the limit of {MAX_FILE_BYTES // 10**9} GB. Split it.")
    batches = source.iter_batches(128, use_threads=False)
    rows = enumerate((record for batch in batches for record in batch.to_pylist()), 1)
    return Table((Row(number, record) for number, record in rows), total=source.metadata.num_rows)


def data_frame(frame: Any) -> Table:
    names = list(frame.columns)
    keys = [column_key(name) for name in names]
    if repeated := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
        raise BadFile(f"has two columns called {quoted(repeated[0])}. Rename or remove one.")
    filled = frame.astype(object).where(frame.notna(), None)
    rows = (dict(zip(names, cells, strict=True)) for cells in filled.itertuples(index=False, name=None))
    return records(rows, len(frame))


def records(values: Iterable[Any], total: int = 0) -> Table:
    return Table((Row(number, _plain(value)) for number, value in enumerate(values, 1)), total=total)


def saved_folder(path: Path) -> Table:
    if not any((path / name).is_file() for name in ("state.json", "dataset_dict.json")):
        raise BadFile("is a folder, but not one written by save_to_disk of `datasets`. Name a file in it.")
    import datasets

    return dataset(datasets.load_from_disk(str(path)))


def hub(name: str) -> Table:
    """The dataset OWNER/NAME, or one of its configurations, OWNER/NAME:CONFIG."""
    import datasets

    repository, _, configuration = name.partition(":")
    try:
        loaded = datasets.load_dataset(repository, configuration or None)
    except Exception as error:  # The hub client, its HTTP library and each builder raise their own kinds.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise BadFile(
            f"is not a file here, and could not be loaded as a hub dataset ({cause}). Check the name and "
            "the connection; a configuration is named as OWNER/NAME:CONFIG."
        ) from error
    return dataset(loaded)


def dataset(loaded: Any) -> Table:
    """A dataset, or every split of one. Its splits are kept if it holds any rows out."""
    parts = loaded if isinstance(loaded, Mapping) else {"train": loaded}
    held_out = [name for name in parts if values.split(name) == "test"]

    def rows() -> Iterator[Row]:
        numbers = count(1)
        # Held-out rows come first, so that a prompt that is in both stays out of training.
        for name in sorted(parts, key=lambda name: name not in held_out):
            split: Split | None = "test" if name in held_out else "train" if held_out else None
            for record in parts[name].with_format(None):
                yield Row(next(numbers), record, split)

    table = Table(rows(), total=sum(getattr(part, "num_rows", 0) for part in parts.values()))
    if held_out:
        table.notes.append(
            f"The rows of {', '.join(map(quoted, held_out))} are test rows, and are numbered first."
        )
    return table


def _plain(value: Any, depth: int = 0) -> Any:
    """The value with NumPy's arrays and numbers, which pandas leaves in cells, as Python's own."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if depth < 8 and isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if depth < 8 and isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return value
