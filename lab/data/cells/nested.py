"""What is inside a cell: fields, which dotted paths name, and lists that were written as text."""

import ast
import warnings
from collections.abc import Collection, Iterator
from typing import Any

from lab.data.cells import values
from lab.data.rows import DECODER, BadRow, column_key, measure

_DEEPEST = 5
_MOST_FIELDS = 50
"""An object with more is a table of its own, and its keys are not columns."""


def lookup(value: Any, path: str) -> Any:
    """The field at the path, or None. In a list, a number picks an item, and a name is taken from each."""
    if not path:
        return value
    if isinstance(value := parsed(value), list):
        first, _, rest = path.partition(".")
        if first.isdecimal() and len(first) < 10:
            return lookup(value[int(first)], rest) if int(first) < len(value) else None
        return values.Each(lookup(item, path) for item in value)
    for name, cell in value.items() if isinstance(value, dict) else ():
        key = column_key(name)
        if f"{path}.".startswith(f"{key}.") and (found := lookup(cell, path[len(key) + 1 :])) is not None:
            return found
    return None


def fields(value: Any, path: str, depth: int = 1) -> Iterator[str]:
    """The paths of the fields in the value. A message is text, and has none."""
    items = [] if values.is_turns(value) else value[:_MOST_FIELDS] if isinstance(value, list) else [value]
    for item in items:
        if isinstance(item, dict) and len(item) <= _MOST_FIELDS and depth < _DEEPEST:
            for name, cell in item.items():
                yield (inner := f"{path}.{str(name).strip()}")
                yield from fields(cell, inner, depth + 1)


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in a list, or in a list of lists."""
    found = value if isinstance(value, list) else []
    return [one for item in found for one in ([item] if isinstance(item, dict) else objects(item))]


def parent(path: str) -> str:
    return path.rpartition(".")[0]


def last(path: str) -> str:
    return path.rpartition(".")[2]


def overlap(one: str, other: str) -> bool:
    """Whether the paths are the same, or one lies inside the other."""
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")


def outermost(paths: Collection[str]) -> list[str]:
    return [path for path in paths if parent(path) not in paths]


def unwrapped(path: str, wrappers: Collection[str]) -> Iterator[str]:
    """The path, and what is left of it as each wrapper is taken off its start."""
    yield path
    first, _, rest = path.partition(".")
    if rest and first in wrappers:
        yield from unwrapped(rest, wrappers)


def parsed(cell: Any) -> Any:
    """The list or object in a cell, written as JSON or as pandas writes one; else the cell as it is."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    for parse in (DECODER.decode, _python_literal):
        try:
            measure(found := parse(cell.strip()))
            return found if isinstance(found, list | dict) else cell
        except (BadRow, ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell


def _python_literal(cell: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        # NumPy puts a line break, not a comma, between items. Inside a string one would be escaped.
        return ast.literal_eval(cell.replace("}\n {", "}, {"))
