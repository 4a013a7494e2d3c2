"""The whole loop on the starter prompts, with a scorer in place of people."""

from collections.abc import Callable

from lab import starter
from lab.api import pipeline
from lab.api.comparison import Comparison
from lab.api.workspace import Workspace
from lab.runs import devices, sources
from lab.scoring import specs
from lab.store import datasets
from lab.types import digest, user_turn

NAME = "demo"
_TRAIN_PROMPTS = 128
_RESPONSES = 4
_TOKENS = 24


def install_starter(workspace: Workspace) -> None:
    starter.install(workspace._db)


class Demo:
    def __init__(self, workspace: Workspace, model: str | None, scorer: str) -> None:
        self._workspace = workspace
        self._model = sources.reference(workspace.path, model or devices.SMALL_MODEL)
        self._scorer = str(specs.resolve(workspace.path, scorer))

    def run(self, say: Callable[[str], None]) -> Comparison:
        """Run again in the same workspace, it keeps the steps that are done."""
        workspace, model, scorer = self._workspace, self._model, self._scorer
        prompts = sorted(starter.prompts(), key=digest)
        test = [prompt for prompt in prompts if datasets.split_of(user_turn(prompt)) == "test"]
        train = [prompt for prompt in prompts if prompt not in test][:_TRAIN_PROMPTS]
        data = workspace.dataset(NAME, create=True)
        data.add_prompts([*train, *test])

        say(f"1/4 {model} writes {_RESPONSES} responses to each of {len(train)} prompts.")
        if not data.counts.votes:
            data.generate(model, _RESPONSES, max_new_tokens=_TOKENS)
        say(f'2/4 The scorer "{scorer}" votes on them. It stands in for people: nobody rated these.')
        data.judge(scorer)
        say("3/4 DPO learns from the votes.")
        step = {"stage": "dpo", "name": NAME, "model": model, "dataset": NAME, "pairs": "best_worst"}
        (run,) = pipeline.chain(workspace._db, [{**step, "num_train_epochs": 2}])
        run.wait()
        say(f"4/4 Both models answer {len(test)} prompts that training never saw, and the scorer judges.")
        return workspace.compare(NAME, model, dataset=NAME, scorer=scorer, max_new_tokens=_TOKENS)
