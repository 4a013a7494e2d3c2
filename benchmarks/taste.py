"""The learned judge: on 64 of people's votes, and on seeded votes, planted and random, over real answers.

python benchmarks/taste.py FOLDER [--runs 100]
"""

import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, count, permutations
from pathlib import Path

import numpy as np

from harness import WRONG, conclude, experiment, json_lines
from lab.analysis.taste.attributes import attribute, measure
from lab.analysis.taste.evidence import gather
from lab.analysis.taste.explain import explain
from lab.analysis.taste.judge import LearnedJudge
from lab.analysis.taste.report import Taste
from lab.load import load_similarity
from lab.scoring.criteria import Criteria
from lab.types import Prompt, Response, Thread, Vote, user_turn

ABOUT_DATA = (
    "A folder with arguments.jsonl (UKPConvArg1Strict), pandalm.json (PandaLM's test set) and "
    "writing_rankings.json (the annotations of Salesforce's WQRM)."
)
VOTES, SEEDS = 64, 20
PLANTED = ["length", "tone", "lists", "sentence_length", "rate:,"]
Row = tuple[object, str, str, list[list[str]]]
"""A topic, a prompt, a rater, and answers in tiers, best first."""
Cast = Callable[[random.Random, Thread], list[Vote]]


def pandalm(folder: Path) -> Iterator[Row]:
    for row in json.loads((folder / "pandalm.json").read_bytes()):
        prompt, a, b = f"{row['instruction']}\n\n{row['input']}", str(row["response1"]), str(row["response2"])
        for rater in ("annotator1", "annotator2", "annotator3") if a != b else ():
            yield row["instruction"], prompt, rater, [[[a, b]], [[a], [b]], [[b], [a]]][row[rater]]


def arguments(folder: Path) -> Iterator[Row]:
    for row in json_lines(folder / "arguments.jsonl"):
        yield row["topic"], row["prompt"], "crowd", [[row["chosen"]], [row["rejected"]]]


def writing(folder: Path) -> Iterator[Row]:
    places = ["Most", "Second", "Least"]
    for row in json.loads((folder / "writing_rankings.json").read_bytes()):
        plot = row["instruction"]["plot"]
        for rater, ranking in enumerate(row["annotations"]):
            drafts = sorted(ranking, key=lambda draft: places.index(ranking[draft].split()[0]))
            for a, b in combinations([row[draft]["candidate"] for draft in drafts], 2):
                if a != b:
                    yield plot, plot, str(rater), [[a], [b]]


def threads_of(rows: Iterable[Row]) -> list[list[Thread]]:
    """By topic. Each vote is on one pair."""
    topics, ids = defaultdict(dict), defaultdict(count().__next__)
    for topic, text, rater, tiers in rows:
        prompt = Prompt(ids[text], user_turn(text), "train")
        thread = topics[topic].setdefault(text, Thread(prompt, {}, []))
        for answer in (answer for tier in tiers for answer in tier):
            id = ids[text, answer]
            thread.responses[id] = Response(id, prompt.id, answer, True, "import", False)
        ranking = tuple(tuple(ids[text, answer] for answer in tier) for tier in tiers)
        thread.votes.append(Vote(prompt.id, rater, "person", ranking, ()))
    return [list(own.values()) for own in topics.values()]


def judge_of(threads: Sequence[Thread]) -> LearnedJudge:
    return LearnedJudge("benchmark", gather(threads, {}, {}), Criteria([]), "", ENCODER)


def from_few_votes(topics: Sequence[list[Thread]], seed: int) -> tuple[float, float, float, bool]:
    """The votes are dealt over the prompts of half of the topics, and the other half's majorities test it.

    It gives the judge's accuracy, that of length in the direction that those votes favour, that of "the
    longer answer wins", and whether the judge said that it beat chance.
    """
    rng = random.Random(seed)
    shuffled = rng.sample(topics, len(topics))
    train, test = ([t for topic in shuffled[half::2] for t in topic] for half in (0, 1))
    dealt = [(turn, t, v) for t in train for turn, v in enumerate(rng.sample(t.votes, len(t.votes)))]
    cast = sorted(dealt, key=lambda one: one[0])[:VOTES]
    judge = judge_of([replace(t, votes=[v for _, own, v in cast if own is t]) for t in train])
    samples = [(t.prompt, [r.answer for r in t.responses.values()]) for t in test]
    scores = {
        (prompt.id, answer): score
        for (prompt, answers), own in zip(samples, judge.score(samples), strict=True)
        for answer, score in zip(answers, own, strict=True)
    }
    pairs = gather(test, {}, {}).decided
    gaps = [scores[p.prompt.id, p.chosen] - scores[p.prompt.id, p.rejected] for p in pairs]
    longer, taught = (
        accuracy([len(p.chosen.text) - len(p.rejected.text) for p in own])
        for own in (pairs, judge.evidence.decided)
    )
    return accuracy(gaps), longer if taught >= 0.5 else 1 - longer, longer, judge.summary.beats_chance


def accuracy(gaps: Sequence[float]) -> float:
    return float(np.mean(np.sign(gaps) + 1) / 2)


def vote(rater: str, answers: Sequence[Response]) -> Vote:
    return Vote(answers[0].prompt_id, rater, "person", tuple((answer.id,) for answer in answers), ())


def coin_flips(rng: random.Random, thread: Thread) -> list[Vote]:
    return [vote("a", rng.sample(list(thread.responses.values()), 2))]


def rankings(rng: random.Random, thread: Thread) -> list[Vote]:
    answers = list(thread.responses.values())
    return [vote(rater, rng.sample(answers, len(answers))) for rater in "abc"]


def whims(rng: random.Random, thread: Thread) -> list[Vote]:
    """Every pair of a prompt is decided by length, in a direction drawn for the prompt."""
    sign = rng.choice([-1, 1])
    ranked = sorted(
        rng.sample(list(thread.responses.values()), 8), key=lambda answer: sign * len(answer.text)
    )
    return [vote("a", pair) for pair in combinations(ranked, 2)]


def planted(name: str) -> Cast:
    """The answer with more of the attribute wins, but for a fifth of the votes.

    Each prompt gives one pair, which differs in the attribute if any does. If none does, it is a tie.
    """

    def cast(rng: random.Random, thread: Thread) -> list[Vote]:
        responses = list(thread.responses.values())
        measured = measure([name], [], [response.answer for response in responses], ENCODER)[:, 0]
        values = dict(zip(thread.responses, measured, strict=True))
        if not (pairs := [(a, b) for a, b in permutations(responses, 2) if values[a.id] > values[b.id]]):
            return [replace(vote("a", responses), ranking=(tuple(thread.responses)[:2],))]
        return [vote("a", rng.choice(pairs)[:: -1 if rng.random() < WRONG else 1])]

    return cast


def simulate(threads: Sequence[Thread], prompts: int, cast: Cast, runs: int) -> Iterator[LearnedJudge]:
    for rng in map(random.Random, range(runs)):
        yield judge_of([replace(thread, votes=cast(rng, thread)) for thread in rng.sample(threads, prompts)])


def claims(taste: Taste) -> set[tuple[str, bool]]:
    """Overall or for any rater: the attribute, and whether more of it is rewarded."""
    weights = [*taste.attributes, *(weight for rater in taste.raters for weight in rater.attributes)]
    return {(weight.name, weight.weight > 0) for weight in weights if weight.clear}


with experiment(__doc__, ABOUT_DATA, runs=100) as given:
    ENCODER, real = load_similarity(), {}
    for read in (pandalm, arguments, writing):
        topics = threads_of(read(given.path))
        real[read] = [thread for topic in topics for thread in topic]
        found = np.array([from_few_votes(topics, seed) for seed in range(SEEDS)])
        right, learned_length, longer, beats = found.mean(0)
        print(
            f"{read.__name__}, {VOTES} votes: the judge {right:.3f} ({found[:, 0].min():.2f} to "
            f"{found[:, 0].max():.2f}), length as those votes lean {learned_length:.3f}, "
            f"longer wins {longer:.3f}, beats chance in {beats:.0%} of seeds"
        )
        started = time.process_time()
        taste = explain(judge_of(real[read]))
        seconds = time.process_time() - started
        print(f"  All votes, in {seconds:.1f} CPU seconds beside the encoder's:\n{taste}", flush=True)
    if not given.runs:
        raise SystemExit

    beat, claimed = [], []
    for title, threads, prompts, cast in [
        ("32 coin flips", real[pandalm], 32, coin_flips),
        ("64 coin flips", real[pandalm], 64, coin_flips),
        ("3 raters rank 24 prompts at random", real[pandalm], 24, rankings),
        ("28 pairs on each of 22 prompts, by a whim for long or short", real[arguments], 22, whims),
    ]:
        tastes = list(map(explain, simulate(threads, prompts, cast, given.runs)))
        beat.append(np.mean([taste.summary.beats_chance for taste in tastes]))
        claimed.append(np.mean([bool(claims(taste)) for taste in tastes]))
        print(f"{title}: beats chance in {beat[-1]:.0%}, a claim in {claimed[-1]:.0%}", flush=True)
    for name in PLANTED:
        told = [judge.summary for judge in simulate(real[pandalm], VOTES, planted(name), given.runs // 5)]
        beats = np.mean([summary.beats_chance for summary in told])
        named = np.mean([attribute(name).more in [one.text for one in summary.learned] for summary in told])
        print(f"{name}, {VOTES} votes: beats chance in {beats:.0%}, named in {named:.0%}", flush=True)
    margin = 2 * np.sqrt(0.05 * 0.95 / (len(beat) * given.runs))
    conclude(
        {
            "random votes pass for a taste in 5% of runs at most": max(np.mean(beat), np.mean(claimed))
            <= 0.05 + margin
        }
    )
