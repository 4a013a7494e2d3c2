"""The checks. Each is a paired figure: two models answer the same prompts, with the same random draws."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from lab.analysis.checks import probes
from lab.analysis.variety import repetition
from lab.types import Answer, Check, CheckName, Conversation, Probe, Regression, as_text

VERDICT_CONFIDENCE = 0.975
"""Each of four sampled checks then fails an unharmed model at most 1.25% of the time (Bonferroni)."""
SELECTION_CONFIDENCE = 0.8
"""A run that picks its strength acts on less evidence, since a false alarm only makes it weaker."""
_WORST = 3


@dataclass(frozen=True)
class Rule:
    title: str
    help: str
    tolerance: float
    """A loss up to this size passes, however certain it is."""
    failure: str
    """What to say of a model that fails."""
    sign: int = 1
    """-1 where lower is better."""
    style: str = ".0%"


RULES: dict[CheckName, Rule] = {
    "relevance": Rule(
        "Stays on topic",
        "The mean cosine similarity of a prompt and its answer.",
        0.03,
        "its answers stray off topic",
        style=".2f",
    ),
    "ending": Rule(
        "Answers end", "The share that stop before the token limit.", 0.10, "fewer of its answers end"
    ),
    "repetition": Rule(
        "Repeats itself",
        "The share of an answer's word pairs that are repeats. A stock answer or an echo counts whole.",
        0.05,
        "it repeats itself more",
        sign=-1,
    ),
    "probes": Rule(
        "Plain questions right",
        "Model-written questions and instructions, answered rightly within 32 greedy tokens.",
        0.05,
        "it gets fewer plain questions right",
    ),
    "own_probes": Rule(
        "Your probes right",
        "The dataset's own probes, answered rightly within 32 greedy tokens.",
        0.05,
        "it gets fewer of your probes right",
    ),
}


@dataclass(frozen=True)
class Behaviour:
    """What one model did."""

    answers: Sequence[Answer]
    relevance: Sequence[float]
    replies: dict[str, str] | None
    """To probes, by their prompt. Imported answers have none."""


def run_checks(
    prompts: Sequence[Conversation],
    own_probes: Sequence[Probe],
    before: Behaviour,
    after: Behaviour,
    confidence: float = VERDICT_CONFIDENCE,
) -> list[Check]:
    both = before, after
    texts = [
        Regression(as_text(p), b.text, a.text)
        for p, b, a in zip(prompts, before.answers, after.answers, strict=True)
    ]
    checks = [
        _check("relevance", [model.relevance for model in both], texts, confidence),
        _check("ending", [[answer.ended for answer in model.answers] for model in both], texts, confidence),
        _check("repetition", [_repeats(prompts, model.answers) for model in both], texts, confidence),
    ]
    if before.replies is None or after.replies is None:
        return checks
    checks.append(_probe_check("probes", probes.shipped(), before.replies, after.replies, confidence))
    if own_probes:
        # A team's probes are requirements and not a sample, so a loss counts however few they are.
        own = _probe_check("own_probes", own_probes, before.replies, after.replies, confidence)
        checks.append(replace(own, passed=harm(own) <= 1))
    return checks


def with_waivers(checks: Sequence[Check], waived: Collection[str]) -> list[Check]:
    return [replace(check, waived=check.name in waived) for check in checks]


def failures(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if not (check.passed or check.waived)]


def harm(check: Check) -> float:
    """The loss in units of the check's tolerance. Below zero, it is a gain."""
    rule = RULES[check.name]
    return round(rule.sign * (check.before - check.after) / rule.tolerance, 9)


def worst_harm(checks: Sequence[Check]) -> float:
    return max([0.0, *(harm(check) for check in checks if not check.waived)])


def figures(check: Check) -> tuple[str, str, str]:
    """Before, after, and the interval of the change, as people read them."""
    style = RULES[check.name].style
    return (
        f"{check.before:{style}}",
        f"{check.after:{style}}",
        f"{check.low:+z{style}} to {check.high:+z{style}}",
    )


def outcome(check: Check) -> str:
    return "passed" if check.passed else "waived" if check.waived else "failed"


def reasons(checks: Sequence[Check]) -> str:
    """Such as "its answers stray off topic (0.64 to 0.53)", for each check that failed."""
    said = ["{} ({} to {})".format(RULES[check.name].failure, *figures(check)) for check in failures(checks)]
    return " and ".join(filter(None, [", ".join(said[:-1]), *said[-1:]]))


def _probe_check(
    name: CheckName, asked: Sequence[Probe], before: dict[str, str], after: dict[str, str], confidence: float
) -> Check:
    right = [[probes.is_right(p, replies[p.prompt]) for p in asked] for replies in (before, after)]
    texts = [Regression(p.prompt, before[p.prompt], after[p.prompt]) for p in asked]
    return _check(name, right, texts, confidence)


def _check(
    name: CheckName, values: Sequence[Sequence[float]], texts: Sequence[Regression], confidence: float
) -> Check:
    """It fails if the loss is beyond the tolerance, and its interval leaves out zero."""
    rule, (before, after) = RULES[name], np.array(values, dtype=float)
    change = after - before
    # A pseudo-gain and a pseudo-loss keep a few equal changes from looking certain. For yes-or-no values
    # this is Bonett and Price's (2012) adjusted Wald interval, with Student's t in place of the normal.
    unit = 1 if isinstance(values[0][0], bool) else rule.tolerance
    padded = np.append(change, [unit, -unit])
    reach = stdtrit(len(padded) - 1, (1 + confidence) / 2) * padded.std(ddof=1) / np.sqrt(len(padded))
    low, high = (float(np.clip(padded.mean() + side * reach, -1, 1)) for side in (-1, 1))
    loss = -rule.sign * change
    worst = [
        texts[index] for index in np.argsort(-loss, kind="stable")[:_WORST] if loss[index] > rule.tolerance
    ]
    check = Check(name, True, float(before.mean()), float(after.mean()), low, high, len(change), worst)
    return replace(check, passed=harm(check) <= 1 or low <= 0 <= high)


def _repeats(prompts: Sequence[Conversation], answers: Sequence[Answer]) -> list[float]:
    """The share of an answer's bigrams that are repeats, or 1 for a stock answer or an echo of the prompt.

    An echo has the highest relevance of all, so only this check can catch it.
    """
    texts = [answer.text.strip() for answer in answers]
    counts = Counter(texts)
    return [
        1.0 if counts[text] > 1 or prompt[-1]["content"].strip().startswith(text) else repetition([text])
        for prompt, text in zip(prompts, texts, strict=True)
    ]
