"""Where a model came from: a graph from raters and their votes, through runs, to the model."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lab.data.renamed import with_current_names
from lab.inference.references import run_of
from lab.progress import in_words
from lab.runs.folder import RunFolder, folder_of
from lab.runs.records import RunSpec
from lab.scoring import specs
from lab.store.datasets import Settings

ORIGIN_FILE = "lineage.json"
"""In a saved model's folder. It names the run that made the model."""
NodeKind = Literal["person", "scorer", "data", "model", "run"]
_SHAPES: dict[NodeKind, str] = {
    "person": "ellipse",
    "scorer": "hexagon",
    "data": "cylinder",
    "model": "box",
    "run": "box",
}


@dataclass(frozen=True)
class Node:
    id: str
    kind: NodeKind
    """A "model" came from outside the workspace. A "run" stands for the model that it made, too."""
    label: str
    caption: str = ""


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    label: str


@dataclass(frozen=True)
class Lineage:
    nodes: list[Node]
    edges: list[Edge]
    runs: list[RunSpec]
    """Oldest first, ending with the run that was asked about. Each config is as it ran."""

    def without_names(self) -> "Lineage":
        """For those who may not know who voted."""
        nodes = [replace(node, label="a rater") if node.kind == "person" else node for node in self.nodes]
        return replace(self, nodes=nodes)

    def dot(self, colours: Mapping[str, str], grey: str) -> str:
        """The graph in Graphviz's language, with each run in its colour."""
        number = {node.id: index for index, node in enumerate(self.nodes)}
        lines = [
            "rankdir=LR",
            "bgcolor=transparent",
            'node [fontname=Helvetica, fontsize=12, style="rounded,filled", margin="0.2,0.1"]',
            f'edge [fontname=Helvetica, fontsize=10, arrowsize=0.7, color="{grey}"]',
        ]
        for node in self.nodes:
            colour = colours.get(node.label, grey) if node.kind == "run" else grey
            look = f'shape={_SHAPES[node.kind]}, color="{colour}", fillcolor="{colour}26"'
            lines.append(f"{number[node.id]} [{look}, label={_quoted(node.label, node.caption)}]")
        lines += [f"{number[e.source]} -> {number[e.target]} [label={_quoted(e.label)}]" for e in self.edges]
        return "\n".join(["digraph {", *lines, "}"])


def lineage(
    folder: RunFolder, datasets: Sequence[Settings] = (), name_of: Callable[[str, str], str] | None = None
) -> Lineage:
    """Given the workspace's datasets, it calls them by the names that they have now.

    `name_of` labels a starting model, given that model and the run's system prompt.
    """
    specs = (replace(ancestor.spec(), config=ancestor.settings()) for ancestor in ancestry(folder))
    runs = [with_current_names(spec, datasets) for spec in specs]
    nodes: dict[str, Node] = {}
    edges: list[Edge] = []

    def link(source: Node, target: Node, label: str) -> None:
        nodes.setdefault(source.id, source)
        if (edge := Edge(source.id, target.id, label)) not in edges:
            edges.append(edge)

    for spec in runs:
        run = _run_node(spec)
        if spec.dataset:
            size = f"{spec.data.train} {spec.data.unit}"
            data = Node(f"data:{spec.dataset}:{spec.data.hash}", "data", spec.dataset, size)
            for rater, votes in spec.data.people.items():
                link(Node(f"person:{rater}", "person", rater), data, f"{votes} votes")
            for rater, votes in spec.data.scorers.items():
                link(Node(f"scorer:{rater}", "scorer", rater, "scorer"), data, f"{votes} votes")
            link(data, run, "data")
        start = run_behind(folder.root, spec.model)
        if start:
            link(_run_node(start.spec()), run, "start")
        elif spec.model:
            label = name_of(spec.model, spec.system) if name_of else short_name(spec.model)
            link(Node(f"model:{spec.model}", "model", label), run, "start")
        for reward in spec.rewards:
            trained = reward_run(folder.root, reward)
            scorer = Node(f"scorer:{reward}", "scorer", reward, "scorer")
            link(_run_node(trained.spec()) if trained else scorer, run, "reward")
        for parent in spec.parents:
            linked = any((edge.source, edge.target) == (f"run:{parent}", run.id) for edge in edges)
            if f"run:{parent}" in nodes and not linked:
                link(nodes[f"run:{parent}"], run, "critic")
        nodes[run.id] = run
    return Lineage(list(nodes.values()), edges, runs)


def ancestry(folder: RunFolder) -> list[RunFolder]:
    """The run and every run that went into it, oldest first."""
    found, waiting = {}, [folder]
    while waiting:
        run = waiting.pop()
        if run.name not in found:
            found[run.name] = run
            spec = run.spec()
            waiting += filter(None, (run_behind(folder.root, name) for name in [spec.model, *spec.parents]))
    return sorted(found.values(), key=lambda run: (run is folder, run.spec().created))


def starts(folder: RunFolder) -> list[str]:
    """The model that the run started from, the one that that started from, and so on."""
    found: list[str] = []
    run: RunFolder | None = folder
    while run and (model := run.spec().model) and model not in found:
        found.append(model)
        run = run_behind(folder.root, model)
    return found


def run_behind(root: Path, model: str | None) -> RunFolder | None:
    """The run that made a model, given its name, a folder of the run's, or a copy made by `lab save`."""
    if not model:
        return None
    if named := run_of(root, model):
        return named
    path = Path(model).resolve()
    if path.is_relative_to(root / "runs") and path != root / "runs":
        return folder_of(root, path.relative_to(root / "runs").parts[0])
    with suppress(OSError, ValueError, LookupError, TypeError):
        origin = json.loads((path / ORIGIN_FILE).read_text(encoding="utf-8"))["runs"][-1]
        if (run := folder_of(root, origin["name"])) and run.spec().created == origin["created"]:
            return run
    return None


def reward_run(root: Path, scorer: str) -> RunFolder | None:
    """The run behind a scorer, if it is a reward model trained here."""
    spec = specs.as_reward(scorer)
    return run_behind(root, spec.model) if spec else None


def short_name(model: str) -> str:
    """A folder by its own name, since where it lies says nothing to a reader on another machine."""
    return Path(model).name if Path(model).is_absolute() else model


def teachers(spec: RunSpec) -> str:
    """Whose taste a run learned, without naming people, for what is shared outside the team."""
    people = spec.data.people
    noun = "person" if len(people) == 1 else "people"
    parts = [f"{sum(people.values())} votes by {len(people)} {noun}"] if people else []
    parts += [f"{votes} votes by the scorer {scorer}" for scorer, votes in spec.data.scorers.items()]
    if spec.data.labelled:
        votes = f"{in_words(parts)}, with " if parts else ""
        samples = "model-written samples" + (", some by another model" if spec.data.helped else "")
        return f"the learned judge's labels on {samples}, from {votes}any criteria and edits"
    return "; ".join([*parts, *(f"the reward {reward}" for reward in spec.rewards)])


def shareable_settings(spec: RunSpec) -> dict[str, Any]:
    flat = {**spec.config, **spec.config.get("trl", {}), "trl": None}
    return {key: value for key, value in flat.items() if value is not None and is_shareable(key)}


def is_shareable(setting: str) -> bool:
    """Not the names of raters, nor a secret passed through to the trainer."""
    return setting != "exclude_raters" and not setting.endswith("hub_token")


def _run_node(spec: RunSpec) -> Node:
    return Node(f"run:{spec.name}", "run", spec.name, spec.stage)


def _quoted(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines if line)
    return '"' + "\\n".join(escaped) + '"'
