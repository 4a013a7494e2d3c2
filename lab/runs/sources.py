"""What a model's name refers to: a run, a run at a strength, a folder, or a hub id, in that order."""

import re
from pathlib import Path

from lab.errors import LabError, Remedy, unknown
from lab.names import is_address, is_name
from lab.runs import liveness
from lab.runs.folder import RunFolder, every, find, folder_of

ANSWERS = "answers:"
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+", re.ASCII)
_LONGEST = 255


def is_hub_id(name: str) -> bool:
    return (
        len(name) <= _LONGEST
        and bool(_HUB_ID.fullmatch(name))
        and ".." not in name
        and not Path(name).exists()
    )


def split_strength(model: str) -> tuple[str, float | None]:
    """RUN@0.5 as the run's name and the strength. Any other model is returned whole, with None."""
    run, at, typed = model.rpartition("@")
    if not (at and is_name(run)) or "/" in typed or Path(model).is_dir():
        return model, None
    if not _NUMBER.fullmatch(typed) or float(typed) > 1:
        raise LabError(f'"{model}" has no valid strength. Give a number from 0 to 1, such as {run}@0.5')
    return run, round(float(typed), 4)


def run_of(root: Path, model: str) -> RunFolder | None:
    """The run that a model is named after, at any strength."""
    run, _, strength = model.partition("@")
    return folder_of(root, run) if not strength or _NUMBER.fullmatch(strength) else None


def reference(root: Path, name: str) -> str:
    """The model's name in a form that means the same from any working folder."""
    if folder_of(root, name):
        return name
    if is_address(name):
        raise LabError(
            "An endpoint has no weights to train or to load. To learn from it, vote on its answers, "
            "and train a local model on the votes.",
            Remedy("Have it write them", "generate", "DATASET --model ENDPOINT"),
        )
    if name.startswith(ANSWERS):
        raise LabError(f'"{name}" is a set of imported answers, and not a model. It can only be compared.')
    if any(len(part.encode()) > _LONGEST for part in Path(name).parts):
        raise LabError(f'"{name[:40]}…" is too long for a model\'s name. The most is {_LONGEST} bytes.')
    run, strength = split_strength(name)
    if strength is not None:
        if not find(root, run).spec().has_strength:
            raise LabError(
                f'"{run}" has no strength: only a run that tuned an existing language model has one.'
            )
        return f"{run}@{strength:g}"
    path = Path(name).expanduser()
    if name and path.is_dir():
        if not any((path / file).is_file() for file in ("config.json", "adapter_config.json")):
            raise LabError(f"{path} is not a model folder: it has no config.json.")
        return str(path.resolve())
    if not is_hub_id(name):
        raise LabError(f'There is no model "{name}". Give a run\'s name, a folder or a hub id.')
    # The hub's few ids with no owner are all in this list; any other bare word is a mistyped run.
    if "/" not in name and not name.startswith(("gpt2", "distil", "bert-", "roberta-", "xlm-", "albert-")):
        advice = "Give a run's name, a folder, or a hub id with its owner, such as distilbert/distilgpt2."
        raise LabError(f"{unknown('run', name, (folder.name for folder in every(root)))} {advice}")
    return name


def resolve_model(root: Path, name: str) -> str:
    """The folder or hub id to load. A strength's folder is made on first use, by `lab.load.locate`."""
    name, strength = split_strength(checked := reference(root, name))
    folder = folder_of(root, name)
    if folder is None:
        return checked
    if folder.model.is_dir():
        return str(folder.model if strength in (None, folder.strength()) else folder.blends / f"{strength:g}")
    if folder.spec().stage == "custom":
        raise LabError(f'"{name}" was trained outside the lab. Give the folder that its model was saved in.')
    if (status := (state := liveness.state(folder)).status) == "damaged":
        raise LabError(str(state.error))
    ended = status in ("stopped", "failed")
    remedy = Remedy("Carry on", "resume", name) if ended else Remedy("Follow it", "wait", name)
    raise LabError(f'The run "{name}" has no model yet: its status is {status}.', remedy)
