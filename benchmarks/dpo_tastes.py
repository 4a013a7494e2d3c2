"""Does DPO learn a taste worth shipping from votes like people's?

Each of 128 random prompts has one pair of whole answers. A scorer votes, and a fifth of its votes are wrong.
"""

import random
from typing import Any

import lab
from harness import WRONG, conclude, experiment, minutes
from lab import starter
from lab.runs.devices import SMALL_MODEL

RECIPES = {"default": {}, "standard": {"recipe": "standard", "strength": 1}}


def cast_votes(ws: lab.Workspace, data: lab.Dataset, taste: str) -> None:
    """As a rater, so that the run cannot ask the scorer anything."""
    responses = data.responses()
    responses["score"] = ws.score(taste, "", list(responses["text"]))
    pairs = [pair for _, pair in responses.groupby("prompt_id") if len(pair) == 2]
    wrong = set(random.Random(taste).sample(range(len(pairs)), round(WRONG * len(pairs))))
    for index, pair in enumerate(pairs):
        texts = list(pair.sort_values("score", ascending=index in wrong)["text"])
        ranking = [texts] if pair["score"].nunique() == 1 and index not in wrong else texts
        data.vote(pair["prompt_id"].iloc[0], *ranking, rater=f"simulated-{taste}")


def trained(ws: lab.Workspace, name: str, model: str, taste: str, settings: dict[str, Any]) -> lab.Run:
    """With --workspace, a run that is there already is kept."""
    if name not in [run.name for run in ws.runs()]:
        others = sorted(set(ws.dataset("tastes").votes()["rater"]) - {f"simulated-{taste}"})
        ws.train("dpo", model=model, dataset="tastes", name=name, exclude_raters=others, **settings)
    return ws.run(name).wait()


options = {"tastes": "sentiment,plain,you", "recipes": ",".join(RECIPES), "votes": 128}
with experiment(__doc__, model=SMALL_MODEL, **options) as given:
    pool = given.ws.dataset("pool", create=True)
    pool.add_prompts(starter.prompts())
    train, test = (pool.prompts().query(f"split == '{split}'")["prompt"] for split in ("train", "test"))
    data = given.ws.dataset("tastes", create=True)
    data.add_prompts(map(starter.briefly, train.sample(given.votes, random_state=0)), split="train")
    data.add_prompts(map(starter.briefly, test), split="test")
    if not data.counts.responses:
        data.generate(given.model, 2)
    print(f"{data.responses()['ended'].mean():.0%} of the rated answers are whole", flush=True)
    for taste in given.tastes.split(","):
        if f"simulated-{taste}" not in set(data.votes()["rater"]):
            cast_votes(given.ws, data, taste)
    targets = {}
    for recipe in filter(None, given.recipes.split(",")):
        for taste in given.tastes.split(","):
            settings = {"samples": 0, **RECIPES[recipe], **given.settings}
            run = trained(given.ws, f"{recipe}-{taste}", given.model, taste, settings)
            result = given.ws.compare(run, given.model, dataset=data, scorer=taste)
            checks = ", ".join(f"{c['name']} {c['before']:.2f} to {c['after']:.2f}" for c in result.checks)
            print(
                f"{recipe}, {taste}: wins {result.win_rate:.2f} ({result.low:.2f} to {result.high:.2f}) of "
                f"{result.prompts} prompts at strength {run.strength:g}, ship {result.ship}; {checks}; "
                f"{minutes(run):.1f} minutes",
                flush=True,
            )
            if recipe == "default":
                targets[f"{taste} wins 0.75 and ships"] = result.win_rate >= 0.75 and result.ship == "yes"
    conclude(targets)
