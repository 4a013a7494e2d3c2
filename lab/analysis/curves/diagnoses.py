"""What has gone wrong in a run, in plain words, with the evidence and what to change."""

from dataclasses import dataclass

from lab.analysis.curves import symptoms
from lab.analysis.curves.trace import Trace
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


# Each symptom's title and advice. Its function's name is the diagnosis's, and so is public.
_CHECKS = {
    symptoms.length_hacking: (
        "Reward is rising with length",
        "Unless you want longer answers, check the reward model's report, add votes in which the "
        "shorter answer wins, or hold the model nearer its start with a larger KL penalty or beta.",
    ),
    symptoms.repetition: (
        "Reward is rising with repetition",
        "The model has found that saying the same thing again pays. Raise the KL penalty or beta, stop "
        "earlier, and add votes in which a repetitive answer loses.",
    ),
    symptoms.collapse: (
        "Answers are collapsing into one",
        "The model gives one answer whatever it is asked. Raise the KL penalty or beta, lower "
        "learning_rate, and use a reward that depends on the prompt.",
    ),
    symptoms.runaway_kl: (
        "The model is running away from where it started",
        "A reward says little about text this far from what it was made for. Raise the KL penalty or "
        "lower learning_rate, and read the latest rollouts.",
    ),
    symptoms.negative_kl: (
        "KL is negative",
        "That happens when answers are not sampled from the distribution that is scored, and it turns "
        "the penalty into a reward. Sample without top-k, top-p, a minimum length or a repetition penalty.",
    ),
    symptoms.not_ending: (
        "Answers have stopped ending",
        "Check that the reward does not favour length and that the preferred answers end. In PPO, raise "
        "the penalty for not ending. If good answers need more room, raise the token limit.",
    ),
    symptoms.overfitting: (
        "The model is overfitting",
        "It is memorising the training data. Train for fewer epochs, stop early on validation loss, "
        "or add data.",
    ),
    symptoms.not_learning: (
        "Nothing is being learned",
        "Try a learning_rate ten times as large. If that changes nothing, look for a signal in the data: "
        "raters who agree, or a reward that differs between answers.",
    ),
    symptoms.flat_reward: (
        "A reward never varies",
        "The model learns only from differences between answers. Read some rollouts, and check that the "
        "reward gets the column that it expects and that answers have room to end. If the task is too hard, "
        "fine-tune on demonstrations first, or give partial credit. If it is too easy, add harder prompts.",
    ),
    symptoms.chosen_falling: (
        "Chosen answers are being pushed down, and samples are getting worse",
        "The margin is growing by making both answers unlikely. Raise beta, lower learning_rate, train "
        "for fewer epochs, or fine-tune on the winners first.",
    ),
}
NAMES = tuple(symptom.__name__ for symptom in _CHECKS)


def diagnose(folder: RunFolder) -> list[Diagnosis]:
    """What is wrong with the run now. A later call reads only what the run has written since."""
    trace = Trace(folder)
    return [
        Diagnosis(symptom.__name__, title, evidence, advice, trace.step)
        for symptom, (title, advice) in _CHECKS.items()
        if (evidence := symptom(trace))
    ]
