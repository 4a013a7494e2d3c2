"""What a sample of a source's rows holds: its columns, their fields, and what kind of cells they have."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lab.data.cells import nested, values
from lab.data.layouts import names
from lab.data.layouts.options import TEXT_ROLES, Options
from lab.data.rows import BadFile, Record, Row, column_key, listing, quoted, record

_MOST_FIELDS = 200
_TEXTS = (*TEXT_ROLES, "text", "system", "note", "rater")


class Survey:
    """A column goes by its `column_key`, and a field inside one by a dotted path of them."""

    def __init__(self, sample: Sequence[Row], options: Options) -> None:
        self.options = options
        self._bare = "text" if options.kind == "text" else "prompt"
        self.names: dict[str, str] = {}
        """Every column and field, as the file spells it."""
        self.rows = [record(row.value, self._bare) for row in sample]
        for row, cells in zip(sample, self.rows, strict=True):
            for key, name in zip(cells, row.value if isinstance(row.value, dict) else cells, strict=True):
                self.names.setdefault(key, str(name).strip())
        self._filled: dict[str, list[Any]] = {}
        self._encoded = self._encoded_columns()
        self.rows = [self.expanded(row, ()) for row in self.rows]
        self.names |= self._fields()
        parents = set(map(nested.parent, self.names))
        place = {key: index for index, key in enumerate(self.names)}
        leaves = (key for key in self.names if key not in parents)
        self.leaves = sorted(leaves, key=lambda key: place.get(key.partition(".")[0], place[key]))
        """The columns, with its fields in place of one that holds objects."""
        self.mapped = {
            role: [self._key_of(name, role) for name in given] for role, given in options.mapped.items()
        }
        self.names |= {key: key for keys in self.mapped.values() for key in keys if key not in self.names}
        self.rows = [self.expanded(row, self.names) for row in self.rows]
        self._filled = {}
        self.aliases: dict[str, list[str]] = defaultdict(list)
        """The keys that go by each name: "data.prompt" goes by "prompt" too."""
        for key in self.names:
            for alias in nested.unwrapped(key, names.WRAPPERS):
                self.aliases[alias].append(key)

    def record(self, row: Row) -> Record:
        return record(row.value, self._bare)

    def expanded(self, row: Record, keys: Iterable[str]) -> Record:
        """The row with its lists and objects parsed, and with the fields that `keys` name."""
        row = row | {key: nested.parsed(row[key]) for key in self._encoded if key in row}
        return row | {key: nested.lookup(row, key) for key in keys if "." in key and key not in row}

    def filled(self, key: str) -> list[Any]:
        if key not in self._filled:
            self._filled[key] = [row[key] for row in self.rows if not values.is_blank(row.get(key))]
        return self._filled[key]

    def mostly(self, key: str, test: Callable[[Any], object]) -> bool:
        """Whether at least half of the column's filled cells pass the test."""
        cells = self.filled(key)
        return sum(bool(test(cell)) for cell in cells) * 2 >= len(cells) > 0

    def label_studio_questions(self) -> list[str]:
        """Each pairwise question of Label Studio's as a column, which `--map winner` can pick."""
        results = nested.objects([nested.lookup(row, "annotations.result") for row in self.rows])
        asked = {str(result.get("from_name")) for result in results if result.get("type") == "pairwise"}
        return sorted(f"annotations.{name}" for name in asked)

    def _encoded_columns(self) -> list[str]:
        """Those that hold lists or objects as text. A prompt or an answer that happens to be JSON is text."""
        usual = {name for role in _TEXTS for name in names.USUAL[role].split()}
        given = {column_key(name) for role in _TEXTS for name in self.options.mapped.get(role, ())}
        texts = (usual | given | {"response_0"}) - names.LISTS
        texts -= set(map(column_key, self.options.mapped.get("ranked", ())))

        def holds(key: str) -> bool:
            structured = _is_messages if key in texts else lambda cell: not isinstance(cell, str)
            return self.mostly(key, lambda cell: isinstance(cell, str) and structured(nested.parsed(cell)))

        return [] if self._bare == "text" else list(filter(holds, self.names))

    def _fields(self) -> dict[str, str]:
        """The commonest fields inside the columns. Objects that are keyed by id could give any number."""
        found = Counter(
            path for row in self.rows for key in row for path in {*nested.fields(row[key], self.names[key])}
        )
        commonest = sorted(found, key=lambda path: (-found[path], path))[:_MOST_FIELDS]
        return {column_key(path): path for path in sorted(commonest)}

    def _key_of(self, name: str, role: str) -> str:
        """A mapped column, or the field with its text: by its name, its path, or an end that no other has."""
        key = column_key(name)
        texts = [f"{key}.{field}" for field in names.USUAL[role].split()] if role in TEXT_ROLES else []
        if found := [path for path in (*texts, key) if path in self.names]:
            return found[0]
        if "." in key and any(nested.lookup(row, key) is not None for row in self.rows):
            return key
        if question := {key, f"annotations.{key}"} & {*map(column_key, self.label_studio_questions())}:
            return question.pop()
        if len(found := [path for path in self.names if path.endswith(f".{key}")]) == 1:
            return found[0]
        columns = listing(self.names[key] for key in self.leaves)
        raise BadFile(f"has no column {quoted(name)}. Its columns are {columns}.")


def _is_messages(value: Any) -> bool:
    """A message, a list of them, or an API's request or response that holds some."""
    if isinstance(value, dict):
        held = (nested.lookup(value, path) for path in ("messages", "choices.message", "output"))
        value = next((inner[::-1] for inner in held if isinstance(inner, list)), value)
    turn = value[0] if isinstance(value, list) and value else value
    spoken = values.role(turn) or (turn is not value and values.is_turns(turn))  # Alone, it may be any JSON.
    return bool(spoken and turn.keys() & {"content", "value", "tool_calls", "call_id"})
