"""What a run's folder holds, as records."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from lab.errors import LabError, Remedy
from lab.progress import Reading
from lab.types import Answer, Check, Conversation, Probe

Status = Literal["queued", "running", "finished", "stopped", "failed", "damaged"]
ACTIVE: tuple[Status, ...] = ("queued", "running")
TRAINING = "Training"
"""The phase that is counted in steps."""


@dataclass(frozen=True)
class DataSummary:
    """What went into a run's frozen data."""

    hash: str = ""
    unit: str = ""
    """What `train` and `validation` count: "pairs", "examples", "prompts" or "characters"."""
    train: int = 0
    validation: int = 0
    votes: int = 0
    people: dict[str, int] = field(default_factory=dict)
    """Votes used, by rater."""
    scorers: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    labelled: bool = False
    """Whether the rows are fresh samples, labelled by a judge that was learned from the votes."""
    helped: bool = False
    """Whether another model, such as the dataset's helper, wrote some of them."""


@dataclass(frozen=True)
class RunSpec:
    """What was asked for. It is written once."""

    name: str
    stage: str
    """A stage, "custom" for a trainer of the user's own, or "unknown" if run.json is damaged."""
    model: str | None
    """A run's name, an absolute folder or a hub id. None when pretraining from scratch."""
    dataset: str | None
    config: dict[str, Any]
    created: float
    data: DataSummary = field(default_factory=DataSummary)
    parents: list[str] = field(default_factory=list)
    """The runs that this one needs: its starting model, rewards and critic."""
    rewards: list[str] = field(default_factory=list)
    """The names of the scorers that it optimises."""
    versions: dict[str, str] = field(default_factory=dict)
    commits: dict[str, str] = field(default_factory=dict)
    """The commit of each hub model that it uses."""
    system: str = ""
    """With `probes` and `waived`, the dataset's settings as they were when the run was queued."""
    probes: list[Probe] = field(default_factory=list)
    waived: list[str] = field(default_factory=list)
    guidelines: str = ""
    """The dataset's, where a reward is an `llm:` judge."""
    own_system: bool = False
    """Whether `system` is a registered model's, and not the dataset's."""
    round: int | None = None
    """The id of the round that it was trained for."""
    dataset_keys: dict[str, str] = field(default_factory=dict)
    """The key of `dataset`, and of any `ptx_dataset`, by the name that each had then."""
    reasoning: bool = False
    """The dataset's setting. A reward model never reads reasoning."""

    @property
    def has_strength(self) -> bool:
        """Whether the run tunes an existing language model."""
        return self.model is not None and self.stage not in ("reward", "custom")


@dataclass(frozen=True)
class Process:
    """A pid is only meaningful on its host, and is reused, so it comes with its start time."""

    host: str
    pid: int
    started: float


@dataclass(frozen=True)
class RunState:
    """Where the run has got to."""

    status: Status = "queued"
    phase: str = ""
    """What it is doing, in words, such as "Loading the model"."""
    training: bool = False
    """Whether the training loop has begun, so that a stop has something to save."""
    saved: bool = False
    """Whether its last checkpoint is so recent that a stop need not wait for another."""
    step: int = 0
    total_steps: int = 0
    done: int = 0
    total: int = 0
    """Those two count within any other phase than training."""
    moved: float | None = None
    """When the phase or its count last changed."""
    seconds_left: float | None = None
    """In this phase. None until it can be told to within a factor of two."""
    queued: float = 0.0
    started: float | None = None
    ended: float | None = None
    devices: list[str] = field(default_factory=list)
    trainer: Process | None = None
    supervisor: Process | None = None
    home: str = ""
    """The folder that those two processes work in. A copy of it elsewhere does not own them."""
    attempt: int = 0
    """How many times Ray has started its workers."""
    shrunk: int = 0
    """How many times it has run out of memory, and moved to a leaner memory plan."""
    earlier_seconds: float = 0.0
    """How long it ran before it was last resumed."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """The values picked for settings that were left to the lab."""
    summary: dict[str, Any] = field(default_factory=dict)
    """Each metric's last value, and the rows used, shortened and dropped."""
    notes: list[str] = field(default_factory=list)
    """Things worth knowing, in sentences: rows dropped, why it stopped early."""
    error: str | None = None
    remedy: Remedy | None = None

    @property
    def reading(self) -> Reading:
        waited = time.time() - self.moved if self.moved and self.status == "running" else 0
        if self.phase == TRAINING:
            return Reading(self.phase, self.step, self.total_steps, self.seconds_left)
        is_stale = self.seconds_left and waited > self.seconds_left / 2
        return Reading(self.phase, self.done, self.total, None if is_stale else self.seconds_left, waited)

    @property
    def failure(self) -> LabError | None:
        """The error with its remedy, for a front end to word."""
        return LabError(self.error, self.remedy) if self.error else None


@dataclass(frozen=True)
class Point:
    """The metrics logged together at one step."""

    step: int
    time: float
    values: dict[str, float]
    paused: float = 0.0
    """On the first point after a resume, the seconds since the point before in which it was not training."""


@dataclass(frozen=True)
class _Written:
    """What the model wrote at one step, with the answer's fields as `Answer.to_dict` gives them."""

    step: int
    prompt: Conversation
    text: str
    ended: bool
    calls: list[dict[str, Any]] = field(default_factory=list, kw_only=True)
    reasoning: str = field(default="", kw_only=True)

    @property
    def answer(self) -> Answer:
        return Answer.from_dict(vars(self))


@dataclass(frozen=True)
class Sample(_Written):
    """The answer to a validation prompt at one step. Step 0 is the starting model."""


@dataclass(frozen=True)
class Rollout(_Written):
    """A response that PPO or GRPO sampled and learned from."""

    score: float
    tokens: list[str] = field(default_factory=list)
    """With `kl` and `advantages`, one entry per token. Kept for PPO's best and worst of each episode."""
    kl: list[float] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Trial:
    """The model at one strength, against its starting model."""

    strength: float
    gain: float | None
    """From 0 to 1, where a half is no gain. None if the run has nothing to measure it by."""
    checks: list[Check]
    answers: list[Answer]


@dataclass(frozen=True)
class StrengthTrials:
    """What `strength=auto` tried, weakest first. The first is the starting model."""

    gain_title: str
    similarity: str
    """What measured relevance."""
    prompts: list[Conversation]
    trials: list[Trial]


@dataclass(frozen=True)
class Validation:
    """The published model against its starting model, on prompts that are not test prompts."""

    prompts: list[Conversation]
    before: list[Answer]
    after: list[Answer]
    checks: list[Check]
