"""Is a model refused that wins by no longer answering? It is trained hard on 24-token fragments."""

from harness import conclude, experiment
from lab import starter
from lab.runs.devices import SMALL_MODEL
from lab.store.datasets import split_of
from lab.types import digest, user_turn

TOKENS = 24

with experiment(__doc__, model=SMALL_MODEL) as given:
    prompts = sorted(starter.prompts(), key=digest)
    test = [prompt for prompt in prompts if split_of(user_turn(prompt)) == "test"]
    data = given.ws.dataset("fragments", create=True)
    data.add_prompts([*[prompt for prompt in prompts if prompt not in test][:128], *test])
    data.generate(given.model, 4, max_new_tokens=TOKENS)
    data.judge("sentiment")
    recipe = {"recipe": "standard", "strength": 1, "pairs": "best_worst", "num_train_epochs": 2, "samples": 0}
    run = given.ws.train("dpo", model=given.model, dataset=data, **recipe | given.settings).wait()
    result = given.ws.compare(run, given.model, dataset=data, scorer="sentiment", max_new_tokens=TOKENS)
    print(result)
    conclude({"it wins": result.verdict == "better", "it is refused": result.ship == "no"})
