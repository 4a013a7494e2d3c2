"""Sources that already have typed columns: Parquet, DataFrames and Hugging Face datasets."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import IO, Any

from lab.data.cells import nested, values
from lab.data.rows import MAX_FILE_BYTES, SAMPLE_ROWS, BadFile, Row, Table, column_key, quoted
from lab.types import Split

_PADDED = ("tools", "functions", "arguments")


def parquet(file: IO[bytes]) -> Table:
    import pyarrow.parquet

    source = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    groups = map(source.metadata.row_group, range(source.num_row_groups))
    if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
        raise BadFile(f"unpacks to more than the limit of {MAX_FILE_BYTES // 10**9} GB. Split it.")
    batches = source.iter_batches(128, use_threads=False)
    records = (record for batch in batches for record in batch.to_pylist())
    rows = enumerate(_as_written(records, source.schema_arrow), 1)
    return Table((Row(number, record) for number, record in rows), total=source.metadata.num_rows)


def data_frame(frame: Any) -> Table:
    """As the file that pandas read it from, as far as pandas has kept it."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    names = list(frame.columns)
    if names == list(range(len(names))):  # Read with header=None
        names = ["prompt"] if len(names) == 1 else [f"column {number + 1}" for number in names]
    keys = [column_key(name) for name in names]
    if repeated := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
        raise BadFile(f"has two columns called {quoted(repeated[0])}. Rename or remove one.")
    # One missing value turns a column of whole numbers into floats.
    floats = frame.select_dtypes("float").items()
    whole = {
        name: "Int64"
        for name, c in floats
        if c.hasnans and ((c % 1 == 0) & (c.abs() < 2**53) | c.isna()).all()
    }
    filled = frame.astype(whole).astype(object).where(frame.notna(), None)
    rows = (
        Row(number, _plain(dict(zip(names, cells, strict=True))))
        for number, cells in enumerate(filled.itertuples(index=False, name=None), 1)
        if any(cell is not None for cell in cells)
    )
    top = filled.head(SAMPLE_ROWS).to_numpy().flat
    flat = not any(isinstance(_plain(cell), list | dict) for cell in top)
    return Table(rows, spreadsheet=flat, total=len(frame))


def records(values: Iterable[Any]) -> Table:
    return Table(Row(number, _plain(value)) for number, value in enumerate(values, 1))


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
            part = parts[name].with_format(None)
            for record in _as_written(part, part.features.arrow_schema if part.features else []):
                yield Row(next(numbers), record, split)

    table = Table(rows(), total=sum(getattr(part, "num_rows", 0) for part in parts.values()))
    if held_out:
        table.notes.append(
            f"The rows of {', '.join(map(quoted, held_out))} are test rows, and are numbered first."
        )
    return table


def _as_written(records: Iterable[Any], schema: Any) -> Iterable[Any]:
    """Arrow holds JSON as text, and pads each tool and call with nulls for the fields that others have."""
    import pyarrow as pa

    def restored(value: Any, kind: Any, padded: bool) -> Any:
        if isinstance(kind, pa.JsonType):
            return nested.parsed(value)
        if isinstance(value, list) and hasattr(kind, "value_type"):
            return [restored(item, kind.value_type, padded) for item in value]
        if isinstance(value, dict) and pa.types.is_struct(kind):
            return {
                field.name: restored(value.get(field.name), field.type, padded or field.name in _PADDED)
                for field in kind
                if not padded or value.get(field.name) is not None
            }
        return value

    row = pa.struct(list(schema))
    if not any(word in str(row) for word in ("json", *_PADDED)):
        return records
    return (restored(record, row, padded=False) for record in records)


def _plain(value: Any, depth: int = 0) -> Any:
    """The value with NumPy's arrays and numbers, which pandas leaves in cells, as Python's own."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if depth < 8 and isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if depth < 8 and isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return value
