"""Should we ship it? Only if it wins, and has done no harm."""

from dataclasses import dataclass
from typing import Literal

from lab.analysis.checks import harm
from lab.analysis.verdicts.matchup import Matchup, span
from lab.store.comparisons import Checked

Ship = Literal["yes", "no", "undecided"]


@dataclass(frozen=True)
class Decision:
    ship: Ship
    reason: str
    """One sentence."""


def decide(headline: Matchup, checked: Checked | None, prompted: Matchup | None) -> Decision:
    """`prompted` is the model's matchup with its starting model under the guidelines, if there is one."""
    model, rival = headline.first, headline.second
    if checked and (reasons := harm.reasons(checked.checks)):
        despite = "it wins, but " if headline.verdict == "better" else ""
        return Decision("no", f"Do not ship {model}: {despite}against {checked.against} {reasons}.")
    if headline.verdict == "worse":
        return Decision("no", f"Do not ship {model}: it loses to {rival}.")
    if prompted and prompted.verdict == "worse":
        return Decision("no", f"Do not ship {model}: a prompt does better, as it loses to {prompted.second}.")
    if checked is None:
        return Decision("undecided", f"{model} has not been checked for harm. Compare it again to check it.")
    waived = [check.name for check in checked.checks if check.waived and not check.passed]
    passes = "passes the checks for harm" + (f" ({', '.join(waived)} waived)" if waived else "")
    if headline.verdict == "undecided":
        return Decision("undecided", f"Not yet: {model} {passes}, but has not been shown to beat {rival}.")
    return Decision("yes", f"Ship {model}: it beats {rival} and {passes}.")


def against_prompting(prompted: Matchup) -> str:
    outcome = {
        "better": "Training beat prompting",
        "worse": "Prompting beat training",
        "undecided": "Training has not been shown to beat prompting",
    }[prompted.verdict]
    share = f"{prompted.win_rate.value:.0%} ({span(prompted.win_rate)})"
    return f"{outcome}: {prompted.first} wins {share} against {prompted.second}."
