"""Models that stay loaded between the steps of one command."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import psutil

from lab.runs import devices

_Loaded = TypeVar("_Loaded")
_KEPT: ContextVar[dict[Hashable, Any] | None] = ContextVar("kept", default=None)
_MOST_MEMORY_PERCENT = 60


@contextmanager
def keeping_models() -> Iterator[None]:
    if _KEPT.get() is not None:
        yield
        return
    token = _KEPT.set({})
    try:
        yield
    finally:
        _drop()
        _KEPT.reset(token)


def once(key: Hashable, load: Callable[[], _Loaded]) -> _Loaded:
    """Outside `keeping_models`, it loads every time."""
    if (kept := _KEPT.get()) is None:
        return load()
    if key not in kept:
        make_room()
        kept[key] = load()
    return kept[key]


def make_room() -> None:
    """Before another model or a run. A CPU's memory is shared while there is plenty, and a GPU's never."""
    if _KEPT.get() and (
        psutil.virtual_memory().percent > _MOST_MEMORY_PERCENT or devices.available()[0].name != "cpu"
    ):
        _drop()


def free_memory() -> None:
    """Call this after dropping an engine or a scorer."""
    if "torch" in sys.modules:
        from lab.models import loading

        loading.free_memory()


def _drop() -> None:
    if kept := _KEPT.get():
        kept.clear()
        free_memory()
