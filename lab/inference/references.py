"""What a model's name refers to: local weights, an endpoint or imported answers, registered or not."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from lab.errors import LabError
from lab.inference import endpoint
from lab.inference.endpoint import Endpoint
from lab.names import checked_options, is_address
from lab.runs import sources
from lab.runs.sources import ANSWERS
from lab.store import registry
from lab.store.database import Database
from lab.types import Conversation, Message, digest

KEY_VARIABLE = "LAB_API_KEY"
_TIMEOUT_SECONDS = 300  # A whole answer can take minutes on a busy CPU server.


@dataclass(frozen=True)
class Model:
    spec: str
    """It means the same from any working folder. An endpoint's holds its address, so it is never shown."""
    endpoint: Endpoint | None = None
    system: str = ""
    """A system prompt of its own, in place of the dataset's."""
    registered: str = ""
    """The name that it was asked for by, if that is a registered one."""

    @property
    def imported(self) -> str | None:
        """The source, for answers that were imported."""
        return self.spec.removeprefix(ANSWERS) if self.spec.startswith(ANSWERS) else None

    @property
    def is_local(self) -> bool:
        return not (self.endpoint or self.imported)

    @property
    def source(self) -> str:
        """What its responses are stored under. A name can be registered again, so it comes with a hash."""
        if self.registered and (self.system or self.endpoint):
            identity = self.endpoint.identity if self.endpoint else self.spec
            return f"{self.registered}#{digest(identity, self.system)[:6]}"
        return self.endpoint.name if self.endpoint else self.spec


def resolve(db: Database, model: str | os.PathLike[str]) -> Model:
    text = os.fspath(model)
    entry = registered(db, text)
    found = _parse(db.root, entry.spec if entry else text)
    return replace(found, system=own_system(db, text), registered=text if entry else "")


def own_system(db: Database, model: str) -> str:
    """A registered name's system prompt, which a run that is trained from it keeps."""
    if (entry := registered(db, model)) and entry.system:
        return entry.system
    run = sources.run_of(db.root, entry.spec if entry else model)
    return run.spec().system if run and run.spec().own_system else ""


def registered(db: Database, name: str) -> registry.Entry | None:
    """A folder of the same name comes before a mere alias."""
    entry = registry.entries(db, "model").get(name)
    return None if entry and is_alias(entry) and Path(name).is_dir() else entry


def is_alias(entry: registry.Entry) -> bool:
    """Whether it is just another name for local weights."""
    return not (entry.system or is_address(entry.spec) or entry.spec.startswith(ANSWERS))


def asked(system: str, prompt: Conversation) -> Conversation:
    """A prompt's system turn may hold its context, so a model's own system prompt is added to it."""
    return with_system(prompt, system) if system and prompt[0]["role"] == "system" else prompt


def with_system(prompt: Conversation, text: str, default: str = "") -> Conversation:
    """With `text` after the prompt's system turn, or after `default` if it has none."""
    own = prompt[0]["role"] == "system"
    system = prompt[0]["content"] if own else default
    return [Message(role="system", content=f"{system}\n\n{text}".strip()), *prompt[own:]]


def _parse(root: Path, text: str) -> Model:
    if is_address(text):
        address, _, query = text.partition("?")
        options = checked_options(query, "option of an endpoint", endpoint.OPTIONS)
        return Model(text, Endpoint.parse(address, options, KEY_VARIABLE, _TIMEOUT_SECONDS))
    if text == ANSWERS:
        raise LabError("Name the source of the answers, as in answers:last-month")
    return Model(text if text.startswith(ANSWERS) else sources.reference(root, text))
