"""Everything that a comparison shows, worked out from what is stored. It needs no model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from statistics import fmean

from lab.analysis.checks.harm import with_waivers
from lab.analysis.verdicts import forgetting
from lab.analysis.verdicts.forgetting import Health
from lab.analysis.verdicts.leaderboard import strengths
from lab.analysis.verdicts.matchup import Matchup, matchup, sentence
from lab.analysis.verdicts.outcomes import identical_ties, mean_by_prompt, share_of, votes_of
from lab.analysis.verdicts.ship import Decision, against_prompting, decide
from lab.analysis.verdicts.slices import Slice, columns_of, slices
from lab.inference.references import run_of
from lab.scoring.llm import REFUSED
from lab.store import assignments, comparisons, datasets
from lab.store.comparisons import Checked, Entrant, Outcome, PromptAnswers, Setup
from lab.store.database import Database
from lab.store.votes import of_arena
from lab.types import Answer, Conversation, Estimate, as_text

_MOST_CUT_OFF = 0.25


@dataclass(frozen=True)
class Standing:
    model: str
    strength: Estimate
    """Bradley-Terry: the log-odds of beating an average model of this comparison."""


@dataclass(frozen=True)
class Exhibit:
    """A test prompt, with the answers in the order of `Result.models`."""

    prompt: Conversation
    answers: list[Answer]
    outcome: float | None
    """The first model's share of the win against the second. None until it is judged."""
    reason: str
    """The judge's, for that outcome."""


@dataclass(frozen=True)
class LeftOut:
    """A test prompt that a model refused, or whose answer was filtered."""

    prompt: str
    model: str
    reason: str


@dataclass(frozen=True)
class Result:
    setup: Setup
    models: list[str]
    sentence: str
    decision: Decision
    against_prompting: str | None
    """Whether training beat the guidelines as a system prompt, if that was judged."""
    checked: Checked | None
    """The first model's checks for harm, with the dataset's waivers as they stand now."""
    matchups: list[Matchup]
    """Every pair of models. The verdict is the first's: the first model against the second."""
    leaderboard: list[Standing]
    """Best first. Empty with two models, or until every model has been judged."""
    health: list[Health]
    """The check on forgetting, in the order of `models`."""
    exhibits: list[Exhibit]
    left_out: list[LeftOut]
    columns: list[str]
    """Those that its prompts have."""
    slices: list[Slice]
    """Of the verdict, by the setup's column."""
    raters: list[str]
    warnings: list[str]
    notes: list[str]


def result_of(db: Database, setup: Setup, order: Sequence[int] | None = None) -> Result:
    """`order` lists the entrants as they should be reported, if not as they were stored."""
    names = entrant_names(db.root, setup)
    order = order or range(len(names))
    answered, watched = comparisons.prompt_answers(db, setup), setup.scorer is None
    cast, skipped = of_arena(db, setup.id), assignments.skipped_in_arena(db, setup.id)
    votes = votes_of(cast) if watched else comparisons.scorer_outcomes(db, setup.id)
    ties = identical_ties(answered, [*cast, *skipped]) if watched else []
    games = mean_by_prompt([*votes, *ties])
    matchups = [
        matchup(names, pair, answered, votes, ties, watched=watched) for pair in combinations(order, 2)
    ]
    health = [
        forgetting.health(
            names[index], [r.answers[index] for r in answered], comparisons.fluency(db, entrant.key)
        )
        for index, entrant in enumerate(setup.entrants)
    ]
    if checked := setup.checked.get(setup.entrants[order[0]].key):
        checked = replace(
            checked, checks=with_waivers(checked.checks, datasets.get(db, setup.dataset).waived)
        )
    rivals = zip(order[1:], matchups, strict=False)
    prompted = next((m for index, m in rivals if setup.entrants[index].prompted and m.prompts), None)
    prompts = [shown.prompt for shown in answered]
    shares = {g.prompt_id: share_of(order[0], g) for g in games if {g.first, g.second} == set(order[:2])}
    reasons = {v.prompt_id: v.reason for v in votes if {v.first, v.second} == set(order[:2])}
    left_out = _left_out(db, setup, names)
    return Result(
        setup,
        [names[index] for index in order],
        sentence(matchups[0], setup.scorer),
        decide(matchups[0], checked, prompted),
        against_prompting(prompted) if prompted else None,
        checked,
        matchups,
        _leaderboard(names, games, watched),
        [health[index] for index in order],
        [
            Exhibit(
                prompt.messages,
                [shown.answers[i] for i in order],
                shares.get(prompt.id),
                reasons.get(prompt.id, ""),
            )
            for prompt, shown in zip(prompts, answered, strict=True)
        ],
        left_out,
        columns_of(prompts),
        slices(setup.sliced_by, prompts, shares, watched=watched) if setup.sliced_by else [],
        sorted({vote.rater for vote in cast}),
        [
            *setup.caveats.warnings,
            *_refusals(left_out),
            *_unjudged(reasons.values()),
            *_cut_off(setup, answered, order),
            *forgetting.warnings(setup.entrants, health),
        ],
        [*setup.caveats.notes, *_notes(setup, matchups[0], answered, order)],
    )


def entrant_names(root: Path, setup: Setup) -> list[str]:
    """A deleted run is marked, so that a later run of the same name is not credited with its verdicts."""

    def deleted(entrant: Entrant) -> bool:
        run = run_of(root, entrant.name)
        return run.spec().created > setup.created if run else entrant.is_run

    return [f"{e.name} (deleted)" if deleted(e) else e.name for e in setup.entrants]


def _leaderboard(names: Sequence[str], games: Sequence[Outcome], watched: bool) -> list[Standing]:
    judged = {model for game in games for model in (game.first, game.second)}
    if len(names) < 3 or len(judged) < len(names):
        return []
    standings = map(Standing, names, strengths(games, len(names), watched=watched))
    return sorted(standings, key=lambda standing: -standing.strength.value)


def _left_out(db: Database, setup: Setup, names: Sequence[str]) -> list[LeftOut]:
    name_of = {entrant.key: name for entrant, name in zip(setup.entrants, names, strict=True)}
    refused = comparisons.refusals(db, setup.dataset, list(name_of))
    return [LeftOut(as_text(one.prompt.messages), name_of[one.entrant], one.reason) for one in refused]


def _refusals(left_out: Sequence[LeftOut]) -> list[str]:
    return [
        f"{model} refused or filtered its answer to {count} test prompt{'s' * (count != 1)}. Such prompts "
        "are left out for every model, so this costs it nothing in the verdict."
        for model, count in Counter(one.model for one in left_out).items()
    ]


def _unjudged(reasons: Iterable[str]) -> list[str]:
    count = sum(REFUSED in reason for reason in reasons)
    return [f"The judge refused or filtered {count} of these pairs, which count as ties."] if count else []


def _cut_off(setup: Setup, answered: Sequence[PromptAnswers], order: Sequence[int]) -> list[str]:
    share = fmean(not shown.answers[index].ended for shown in answered for index in order[:2])
    warning = (
        f"{share:.0%} of the answers were cut off at {setup.sampling.max_new_tokens} tokens, so this verdict "
        "is on how they begin. To judge whole answers, compare again with a higher length limit."
    )
    return [warning] if share > _MOST_CUT_OFF else []


def _notes(
    setup: Setup, headline: Matchup, answered: Sequence[PromptAnswers], order: Sequence[int]
) -> list[str]:
    notes = []
    if same := sum(not shown.differ(order[0], order[1]) for shown in answered):
        notes.append(
            f"{headline.first} and {headline.second} gave the same answer to {same} of {len(answered)} "
            "prompts. Those count as ties."
        )
    unjudged = len(answered) - headline.prompts
    if unjudged and setup.scorer:
        notes.append(
            f"The scorer has no opinion on {unjudged} of {len(answered)} prompts, which do not count."
        )
    if headline.prompts_needed and setup.scorer:
        notes.append(
            "Adding prompts to this comparison until it is decided would void its 95% guarantee. Import the "
            "other prompts as the test prompts of a new dataset, and compare once on that."
        )
    elif headline.prompts_needed and headline.prompts_needed > unjudged:
        notes.append(
            f"{setup.dataset} has {unjudged or 'no'} unjudged test prompts here. Import more test prompts, "
            "then compare again: this arena keeps its votes."
        )
    return notes
