"""Answers written to differ in known ways, and raters who vote on those. No attribute is measured here."""

import random

from lab.analysis.checks.relevance import WordOverlap
from lab.analysis.taste.evidence import gather
from lab.analysis.taste.judge import LearnedJudge
from lab.scoring.criteria import Criteria
from lab.store import datasets, votes
from lab.types import Prompt, Response, Thread, Vote, user_turn

STYLES = ("length", "tone", "lists", "on_topic")
_THINGS = "gardens physics cycling baking planets joinery fungus sailing knitting pottery chess rivers"
_FILLER = "the a of it is to we can see that then put one way first next small part with time and make"


def threads(seed, count, raters, *, answers=2, wrong=0.0):
    """`raters` gives each one's weights on `STYLES`. One with none votes at random."""
    rng, made = random.Random(seed), []
    for number in range(count):
        things = rng.sample(_THINGS.split(), 12)
        prompt = Prompt(number, user_turn(f"{number}: explain {', '.join(things[:6])}"), "train")
        styles = {number * answers + n: {style: rng.random() for style in STYLES} for n in range(answers)}
        written = {
            id: Response(id, number, _answer(rng, things, style), True, "import", False)
            for id, style in styles.items()
        }
        cast = []
        for rater, weights in raters.items():
            liked = {id: sum(w * style[name] for name, w in weights.items()) for id, style in styles.items()}
            ranked = sorted(rng.sample(list(written), answers), key=liked.get, reverse=rng.random() >= wrong)
            cast.append(vote(rater, [written[id] for id in ranked]))
        made.append(Thread(prompt, written, cast))
    return made


def vote(rater, ranked):
    return Vote(ranked[0].prompt_id, rater, "person", tuple((response.id,) for response in ranked), ())


def judge_of(made, criteria=(), guidelines="", encoder=None, samples=(), rivals=None):
    said = gather(made, rivals or {}, {prompt.id: answers for prompt, answers in samples})
    return LearnedJudge(
        "planted", said, Criteria(list(criteria)), guidelines, encoder or WordOverlap(), samples
    )


def store(ws, name, made, split="train"):
    db = ws._db
    with db.transaction():
        dataset = datasets.ensure(db, name)
        for thread in made:
            prompt, _ = datasets.add_prompt(db, dataset.id, thread.prompt.messages, split)
            for response in thread.responses.values():
                datasets.add_response(db, prompt.id, response.answer, "import")
            stored = {response.text: response for response in datasets.responses(db, prompt.id).values()}
            for cast in thread.votes:
                ranked = [stored[thread.responses[id].text] for id in cast.responses]
                votes.add(db, vote(cast.rater, ranked), cast.rater)
    return ws.dataset(name)


def _answer(rng, things, style):
    """The prompt names the first six `things`, and the answer six of the twelve."""
    kind, near = round(6 * style["tone"]), round(6 * style["on_topic"])
    said = ["lovely"] * kind + ["awful"] * (6 - kind) + things[:near] + things[6 + near :]
    said += rng.choices(_FILLER.split(), k=10 + round(60 * style["length"]))
    rng.shuffle(said)
    marks = round(6 * style["lists"])
    return "\n".join("- " * (line < marks) + " ".join(said[line::6]) for line in range(6))
