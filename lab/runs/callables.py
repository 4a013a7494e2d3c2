"""Functions and callbacks on their way to a run's process. They stay in its folder, so resume has them."""

import pickle
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import cloudpickle

from lab.errors import LabError
from lab.runs.folder import RunFolder


def pack(objects: Mapping[str, Any], earlier: bytes = b"") -> bytes:
    """Together with those that were packed earlier."""
    if not objects:
        return earlier
    objects = {**unpack(earlier), **objects}
    homes = {getattr(getattr(item, "func", item), "__module__", "") for item in objects.values()}
    with ExitStack() as undo:
        for module in filter(None, map(sys.modules.get, homes)):
            file = getattr(module, "__file__", None) or ""
            # The user's own module may be edited, or not importable, by the time that the run resumes.
            if file and not file.startswith((sys.prefix, sys.base_prefix)) and module.__name__[:4] != "lab.":
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return pickle.dumps((sys.path, cloudpickle.dumps(dict(objects))))
        except Exception as error:
            raise LabError(
                f"{', '.join(objects)} cannot be sent to the training process: {error}. "
                "Open files, connections and locks inside the function instead of outside it."
            ) from error


def packed(folder: RunFolder) -> bytes:
    return folder.callables.read_bytes() if folder.callables.exists() else b""


def unpack(data: bytes) -> dict[str, Any]:
    if not data:
        return {}
    paths, payload = pickle.loads(data)
    sys.path.extend(path for path in paths if path not in sys.path)
    return pickle.loads(payload)
