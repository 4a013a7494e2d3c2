"""What a model's name refers to: a run, a folder, or a hub id, in that order."""

import re
from pathlib import Path

from lab.errors import LabError, unknown
from lab.runs import liveness
from lab.runs.folder import every, folder_of

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and ".." not in name and not Path(name).exists()


def reference(root: Path, name: str) -> str:
    """The model's name in a form that means the same from any working folder."""
    if folder_of(root, name):
        return name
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
    """The folder or hub id to load."""
    folder = folder_of(root, name)
    if folder is None:
        return reference(root, name)
    if folder.model.is_dir():
        return str(folder.model)
    if folder.spec().stage == "custom":
        raise LabError(f'"{name}" was trained outside the lab. Give the folder that its model was saved in.')
    status = liveness.state(folder).status
    verb = "resume" if status in ("stopped", "failed") else "wait"
    raise LabError(f'The run "{name}" has no model yet: its status is {status}. Try: lab {verb} {name}')
