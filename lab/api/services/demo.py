"""The whole loop on the starter prompts, with a scorer in place of people."""

from collections.abc import Callable

from lab import kept, starter
from lab.api.comparison import Comparison
from lab.api.workspace import Workspace
from lab.inference import references
from lab.names import unused_name
from lab.runs import devices
from lab.scoring import specs
from lab.store import datasets
from lab.types import digest, user_turn

NAME = "demo"
GUIDELINES = "Be warm, positive and encouraging."
_CRITERIA = [{"name": "short", "max_words": 60}]
_TRAIN_PROMPTS = 200
_VOTES = 64


def install_starter(workspace: Workspace) -> None:
    starter.install(workspace._db)


class Demo:
    def __init__(self, workspace: Workspace, model: str | None, scorer: str) -> None:
        self._workspace = workspace
        self._model = references.local(workspace.path, model or devices.SMALL_MODEL).spec
        self._scorer = str(specs.resolve(workspace.path, scorer))

    @kept.keeping_models()
    def run(self, say: Callable[[str], None]) -> Comparison:
        """Run again in the same workspace, it keeps the steps that are done."""
        workspace, model, scorer = self._workspace, self._model, self._scorer
        prompts = sorted(starter.prompts(), key=digest)
        test = [prompt for prompt in prompts if datasets.split_of(user_turn(prompt)) == "test"]
        train = [prompt for prompt in prompts if prompt not in test][:_TRAIN_PROMPTS]
        name = self._name({starter.briefly(prompt) for prompt in prompts})
        data = workspace.dataset(name, create=True)
        data.add_prompts(map(starter.briefly, train), split="train")
        data.add_prompts(map(starter.briefly, test), split="test")

        say(f'1/2 A round of {model}. The scorer "{scorer}" casts its {_VOTES} votes: nobody rated these.')
        done = [one for one in data.rounds() if (one.state, one.model) == ("finished", model) and one.run]
        if not done:
            data.configure(guidelines=GUIDELINES if scorer == "sentiment" else None, criteria=_CRITERIA)
            done.append(data.round(model, votes=_VOTES, scorer=scorer))
        say(str(done[-1]))
        run = done[-1].run
        assert run  # The criterion is always something to learn from.
        say(f"2/2 Both models answer {len(test)} prompts that training never saw, and the scorer judges.")
        return workspace.compare(run, model, dataset=name, scorer=scorer)

    def _name(self, prompts: set[str]) -> str:
        """A dataset that holds other prompts is not the demo's, and is left as it is."""
        named = (data for data in self._workspace.datasets() if data.name.startswith(NAME))
        return unused_name(NAME, (data.name for data in named if set(data.prompts()["prompt"]) - prompts))
