"""Do two rounds of 32 votes, a fifth of them wrong, give a model worth shipping?"""

from harness import conclude, experiment, vote_like_people
from lab import starter
from lab.runs.devices import SMALL_MODEL

with experiment(__doc__, model=SMALL_MODEL, taste="you", votes=32, rounds=2, guidelines="", seed=0) as given:
    pool = given.ws.dataset("pool", create=True)
    pool.add_prompts(starter.prompts())
    data = given.ws.dataset("rounds", create=True)
    for split, rows in pool.prompts().groupby("split"):
        data.add_prompts(map(starter.briefly, rows["prompt"]), split=split)
    data.configure(guidelines=given.guidelines)
    settings = {"votes": given.votes, "guided": bool(given.guidelines), "seed": given.seed, **given.settings}
    for _ in range(given.rounds):
        vote_like_people(given.ws, data, data.round(given.model, **settings), given.taste, given.seed)
        print(done := data.round(), flush=True)
    result = given.ws.compare(done.best or done.run, given.model, dataset=data, scorer=given.taste)
    print(result)
    print(", ".join(f"{c['name']} {c['before']:.2f} to {c['after']:.2f}" for c in result.checks))
    for prompt, pair in list(result.answers().groupby("prompt"))[:3]:
        print(prompt, *(f"  {row.model}: {row.text}" for row in pair[::-1].itertuples()), sep="\n")
    met = result.win_rate >= 0.7 and result.ship == "yes"
    conclude({f"wins {result.win_rate:.2f} (target 0.70), and ship is {result.ship}": met})
