"""Do DPO's defaults learn a taste from a hundred votes? Each vote is on one pair, as a person's would be."""

from harness import conclude, experiment, minutes
from lab import starter
from lab.runs.devices import SMALL_MODEL

TOKENS = 24

with experiment(__doc__, model=SMALL_MODEL, tastes="plain,you,shorter", votes=100) as given:
    pool = given.ws.dataset("pool", create=True)
    pool.add_prompts(starter.prompts())
    train, test = (pool.prompts().query(f"split == '{split}'")["prompt"] for split in ("train", "test"))
    data = given.ws.dataset("tastes", create=True)
    data.add_prompts([*train.sample(given.votes, random_state=0), *test])
    data.generate(given.model, 2, max_new_tokens=TOKENS)
    tastes, verdicts = given.tastes.split(","), {}
    for taste in tastes:
        data.judge(taste)
    for taste in tastes:
        others = sorted(set(data.votes()["rater"]) - {taste})
        run = given.ws.train(
            "dpo", model=given.model, dataset=data, exclude_raters=others, **given.settings
        ).wait()
        result = given.ws.compare(run, given.model, dataset=data, scorer=taste, max_new_tokens=TOKENS)
        decided = run._folder.spec().data
        print(
            f"{taste}: {result.win_rate:.2f} ({result.low:.2f} to {result.high:.2f}) "
            f"on {result.prompts} prompts, from {decided.train + decided.validation} decided votes, "
            f"in {minutes(run):.1f} minutes",
            flush=True,
        )
        verdicts[f"{taste} is learned"] = result.verdict == "better"
    conclude(verdicts)
