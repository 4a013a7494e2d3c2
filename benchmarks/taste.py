"""lab taste: on people's votes, and on seeded votes, planted and random, over the same real answers.

python benchmarks/taste.py FOLDER [--runs 100]
"""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from harness import conclude, experiment
from lab.analysis.checks.relevance import WordOverlap
from lab.analysis.taste.attributes import ATTRIBUTES, measure
from lab.analysis.taste.learn import learn
from lab.analysis.taste.report import Taste
from lab.load import load_taste
from lab.store import datasets, votes
from lab.types import Response, Thread, Vote

ABOUT_DATA = "A folder with arguments.jsonl (UKPConvArg1Strict) and pandalm.json (PandaLM's test set)."
FILES = {"arguments.jsonl": {}, "pandalm.json": {"winner": ["annotator1", "annotator2", "annotator3"]}}
PLANTED = ["length", "tone", "lists", "on_topic"]
WRONG = 0.2


def values_of(threads: Sequence[Thread]) -> dict[int, dict[str, float]]:
    """Each response's attributes."""
    rows = [(thread.prompt.messages, r) for thread in threads for r in thread.responses.values()]
    values = measure(list(ATTRIBUTES), [p for p, _ in rows], [r.answer for _, r in rows], WordOverlap())
    return {r.id: dict(zip(ATTRIBUTES, row, strict=True)) for (_, r), row in zip(rows, values, strict=True)}


def vote(rater: str, answers: Sequence[Response]) -> Vote:
    return Vote(answers[0].prompt_id, rater, "person", tuple((answer.id,) for answer in answers), ())


def coin_flips(rng: random.Random, answers: list[Response]) -> list[Vote]:
    return [vote("a", rng.sample(answers, 2))]


def rankings(rng: random.Random, answers: list[Response]) -> list[Vote]:
    return [vote(rater, rng.sample(answers, len(answers))) for rater in "abcde"]


def whims(rng: random.Random, answers: list[Response]) -> list[Vote]:
    """Every pair of a prompt is decided by one attribute, in a direction drawn for the prompt."""
    sign = rng.choice([-1, 1])
    ranked = sorted(rng.sample(answers, min(len(answers), 12)), key=lambda answer: sign * len(answer.text))
    return [vote(rater, pair) for rater in "ab" for pair in combinations(ranked, 2)]


def planted(name: str) -> Callable[[random.Random, list[Response]], list[Vote]]:
    """The answer with more of the attribute wins, but for a fifth of the votes.

    Each prompt gives one pair, which differs in the attribute if any does. If none does, it is a coin flip.
    """

    def cast(rng: random.Random, answers: list[Response]) -> list[Vote]:
        pairs = list(permutations(answers, 2))
        pair = rng.choice([(a, b) for a, b in pairs if VALUES[a.id][name] > VALUES[b.id][name]] or pairs)
        return [vote("a", pair[::-1] if rng.random() < WRONG else pair)]

    return cast


def simulate(
    threads: Sequence[Thread], prompts: int, cast: Callable[..., list[Vote]], runs: int
) -> Iterator[Taste]:
    for seed in range(runs):
        rng = random.Random(seed)
        voted = [
            replace(t, votes=cast(rng, list(t.responses.values()))) for t in rng.sample(threads, prompts)
        ]
        yield learn("simulated", voted, WordOverlap())


def claims(taste: Taste) -> set[tuple[str, bool]]:
    """Overall or for any rater: the attribute, and whether more of it is rewarded."""
    weights = [*taste.attributes, *(weight for rater in taste.raters for weight in rater.attributes)]
    return {(weight.name, weight.weight > 0) for weight in weights if weight.clear}


with experiment(__doc__, ABOUT_DATA, runs=100) as given:
    db, real = given.ws._db, {}
    for file, columns in FILES.items():
        # Nothing here is tuned or trained on afterwards, so every prompt can count.
        name = given.ws.import_file(given.path / file, file.split(".")[0], split="train", map=columns).name
        started = time.process_time()
        taste = load_taste(db, name)
        print(f"{file}, in {time.process_time() - started:.1f} CPU seconds:\n{taste}")
        print(f"  {taste.accuracy:.3f}, where length gives {taste.length_baseline:.3f}")
        print(*(f"  {w.name} {w.weight:+.2f} ({w.span})" for w in taste.attributes if w.clear), sep="\n")
        print(*(f"  {rater.label}: {rater.summary}" for rater in taste.raters), sep="\n", flush=True)
        real[name] = [t for t in votes.threads(db, datasets.get(db, name).id) if len(t.responses) > 1]
    if not given.runs:
        raise SystemExit
    tasks, debates, VALUES = real["pandalm"], real["arguments"], values_of(real["pandalm"])

    false_claims = []
    for title, threads, prompts, cast in [
        ("32 coin flips", tasks, 32, coin_flips),
        ("128 coin flips", tasks, 128, coin_flips),
        ("5 raters rank 40 prompts at random", tasks, 40, rankings),
        ("66 pairs on each of 22 prompts, by a whim for long or short", debates, 22, whims),
    ]:
        found = list(simulate(threads, prompts, cast, given.runs))
        false_claims.append(np.mean([bool(claims(taste)) for taste in found]))
        usable = np.mean([taste.beats_length for taste in found])
        print(f"{title}: a claim in {false_claims[-1]:.1%}, beats length in {usable:.1%}", flush=True)

    recovered = {}
    for name in PLANTED:
        varies = np.mean([len({VALUES[id][name] for id in thread.responses}) > 1 for thread in tasks])
        print(f"{name} varies among the answers to {varies:.0%} of prompts")
        for count in (64, 128):
            found = list(simulate(tasks, count, planted(name), given.runs // 2))
            recovered[name, count] = np.mean([(name, True) in claims(taste) for taste in found])
            first = np.mean([taste.attributes[0].name == name for taste in found])
            others = np.mean([bool(claims(taste) - {(name, True)}) for taste in found])
            print(
                f"{name}, {count} votes: claimed in {recovered[name, count]:.0%}, "
                f"listed first in {first:.0%}, another claimed in {others:.0%}",
                flush=True,
            )
    conclude(
        {
            "a claim in at most 5% of runs on random votes": max(false_claims) <= 0.05,
            "each planted attribute claimed in 80% of runs of 128 votes": all(
                recovered[name, 128] >= 0.8 for name in PLANTED
            ),
        }
    )
