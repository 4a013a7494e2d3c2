"""What do the votes reward?"""

from collections.abc import Sequence

import streamlit as st
from markupsafe import Markup

from dashboard_views import session
from dashboard_views.gate import workspace
from dashboard_views.markup import (
    Content,
    answer,
    callout,
    empty,
    exchange,
    explained,
    interval,
    joined,
    pill,
    rate_tile,
    section,
    show,
    show_pages,
    table,
    tag,
    tile,
    tiles,
)
from lab.analysis.taste.evidence import TooFewVotes
from lab.analysis.taste.report import HELP, OddVote, RaterTaste, Taste, Weight, reach
from lab.progress import counted
from lab.types import Estimate, no_progress

_RATERS = 10
_ACCURACY = "How often the weights pick the votes' choice, on prompts that they were not fitted to."


def show_taste(dataset: str, fingerprint: object) -> None:
    try:
        with st.spinner("Weighing the votes"):
            taste = _taste(dataset, repr(fingerprint))
    except TooFewVotes as few:
        show(empty("Too few votes yet", str(few), session.rating_button("Go to rating", "rate")))
        return
    accuracy = Estimate(taste.accuracy, taste.low, taste.high)
    figures = [
        rate_tile("Predicts the votes", accuracy, None, _ACCURACY),
        tile("Length alone", f"{taste.length_baseline:.0%}", f"if the {taste.length_rule} answer wins"),
    ]
    basis = f"From {counted(taste.pairs, 'pair')} on {counted(taste.prompts, 'train prompt')}."
    notes = tag("p.note", joined([basis, HELP, *taste.notes], " "))
    scorer = callout("good" if taste.summary.usable else "plain", None, taste.scorer_sentence)
    show(tag("p.verdict", taste.sentence), tiles(figures), scorer, _weights(taste.attributes), notes)
    if len(taste.raters) > 1:
        show(section("Each rater's taste"))
        show_pages(taste.raters, _RATERS, lambda some: joined(map(_rater, some), ""), "tastes")
    if taste.odd_votes:
        advice = "The votes most at odds with the rest. Each is a slip, or saw what these attributes cannot."
        show(section("Worth a second look", advice), *map(_odd_vote, taste.odd_votes))


@st.cache_resource(max_entries=8, show_spinner=False)
def _taste(dataset: str, fingerprint: str) -> Taste:
    return workspace().dataset(dataset).taste(meaning=False, progress=no_progress)


def _weights(weights: Sequence[Weight]) -> Markup:
    end = reach(weights)

    def row(weight: Weight) -> list[Content]:
        estimate, colour = Estimate(weight.weight, weight.low, weight.high), "var(--muted)"
        name = tag("strong" if weight.clear else "span", weight.title)
        finding = f"Rewards {weight.rewards}" if weight.clear else None
        about = tag(".note", joined([finding, "English only" if weight.english_only else None]))
        figures = joined([f"{weight.weight:+.2f}", tag("span.note.whole", f"({weight.span})")], " ")
        return [name + about, interval(estimate, None if weight.clear else colour, (-end, end)) + figures]

    return tag(".even", table(["Attribute", explained("Weight", HELP)], map(row, weights)))


def _rater(rater: RaterTaste) -> Markup:
    who = joined([rater.rater, pill("scorer") if rater.kind == "scorer" else None], " ")
    line = joined([who, f" ({counted(rater.pairs, 'pair')}): {rater.summary}"], "")
    if not rater.attributes:
        return tag("p.muted", line)
    return tag("details", tag("summary", line), _weights(rater.attributes))


def _odd_vote(odd: OddVote) -> Markup:
    chosen = answer(f"Chosen by {', '.join(odd.raters)}", odd.chosen)
    rejected = answer("Rejected", odd.rejected)
    return exchange(odd.prompt, chosen, rejected, notes=[odd.sentence])
