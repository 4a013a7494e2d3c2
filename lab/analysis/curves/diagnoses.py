"""What has gone wrong in a run, in plain words, with the evidence and what to change."""

from collections.abc import Callable
from dataclasses import dataclass

from lab.analysis.curves import symptoms
from lab.analysis.curves.trace import Trace, trace_of
from lab.runs.folder import RunFolder


@dataclass(frozen=True)
class Diagnosis:
    name: str
    """One of `NAMES`, as `stop_on` takes it."""
    title: str
    evidence: str
    """It may quote the model, so show it as text."""
    advice: str
    step: int
    """The last step that the evidence covers."""


@dataclass(frozen=True)
class _Check:
    evidence: Callable[[Trace], str | None]
    title: str
    advice: str


_CHECKS = {
    "length_hacking": _Check(
        symptoms.length_hacking,
        "Reward is rising with length",
        "Unless you want longer answers, check the reward model's report, add votes in which the "
        "shorter answer wins, or hold the model nearer its start with a larger KL penalty or beta.",
    ),
    "repetition": _Check(
        symptoms.repetition,
        "Reward is rising with repetition",
        "The model has found that saying the same thing again pays. Raise the KL penalty or beta, stop "
        "earlier, and add votes in which a repetitive answer loses.",
    ),
    "collapse": _Check(
        symptoms.collapse,
        "Answers are collapsing into one",
        "The model gives one answer whatever it is asked. Raise the KL penalty or beta, lower "
        "learning_rate, and use a reward that depends on the prompt.",
    ),
    "runaway_kl": _Check(
        symptoms.runaway_kl,
        "The model is running away from where it started",
        "A reward says little about text this far from what it was made for. Raise the KL penalty or "
        "lower learning_rate, and read the latest rollouts.",
    ),
    "negative_kl": _Check(
        symptoms.negative_kl,
        "KL is negative",
        "That happens when answers are not sampled from the distribution that is scored, and it turns "
        "the penalty into a reward. Sample without top-k, top-p, a minimum length or a repetition penalty.",
    ),
    "not_ending": _Check(
        symptoms.not_ending,
        "Answers have stopped ending",
        "Check that the reward does not favour length and that the preferred answers end. In PPO, raise "
        "the penalty for not ending. If good answers need more room, raise the token limit.",
    ),
    "overfitting": _Check(
        symptoms.overfitting,
        "The model is overfitting",
        "It is memorising the training data. Train for fewer epochs, stop early on validation loss, "
        "or add data.",
    ),
    "not_learning": _Check(
        symptoms.not_learning,
        "Nothing is being learned",
        "Try a learning_rate ten times as large. If that changes nothing, look for a signal in the data: "
        "raters who agree, or a reward that differs between answers.",
    ),
    "flat_reward": _Check(
        symptoms.flat_reward,
        "A reward never varies",
        "The model learns only from differences between answers. Read some rollouts, and check that the "
        "reward gets the column that it expects and that answers have room to end. If the task is too hard, "
        "fine-tune on demonstrations first, or give partial credit. If it is too easy, add harder prompts.",
    ),
    "chosen_falling": _Check(
        symptoms.chosen_falling,
        "Chosen answers are being pushed down, and samples are getting worse",
        "The margin is growing by making both answers unlikely. Raise beta, lower learning_rate, train "
        "for fewer epochs, or fine-tune on the winners first.",
    ),
}
NAMES = tuple(_CHECKS)


def diagnose(folder: RunFolder) -> list[Diagnosis]:
    """What is wrong with the run now. A later call reads only what the run has written since."""
    trace = trace_of(folder)
    return [
        Diagnosis(name, check.title, evidence, check.advice, trace.step)
        for name, check in _CHECKS.items()
        if (evidence := check.evidence(trace))
    ]
