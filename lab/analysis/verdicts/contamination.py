"""Contamination: test prompts or a judge that a model, or an ancestor of it, was trained on."""

from collections.abc import Sequence

from lab.analysis.lineage.graph import ancestry, reward_run
from lab.data.renamed import with_current_names
from lab.data.snapshot import trained_prompts
from lab.inference.references import ModelRef
from lab.runs.folder import RunFolder
from lab.scoring.builtin import ALIASES
from lab.store.comparisons import Caveats
from lab.store.datasets import Settings
from lab.types import Prompt, question_keys


def caveats(
    runs: Sequence[RunFolder],
    prompts: Sequence[Prompt],
    scorer: str | None,
    datasets: Sequence[Settings] = (),
    models: Sequence[ModelRef] = (),
) -> Caveats:
    keys = [question_keys(prompt.messages)[-1] for prompt in prompts]
    warnings, notes, contaminated = [], [], False
    for model in models:
        shown = {key for example in model.examples for key in question_keys(example.prompt)}
        if seen := len(shown.intersection(keys)):
            contaminated = True
            warnings.append(
                f"{model.name} has {seen} of these {len(keys)} test prompts among its examples, so they are "
                "not unseen. Compare on other prompts."
            )
    for run in runs:
        for ancestor in ancestry(run):
            spec = with_current_names(ancestor.spec(), datasets)
            who = run.name if ancestor.name == run.name else f"{ancestor.name}, which went into {run.name},"
            if seen := sum(map(trained_prompts(ancestor).__contains__, keys)):
                contaminated = True
                warnings.append(
                    f"{who} was trained on {seen} of these {len(keys)} test prompts (in the dataset "
                    f"{spec.dataset}), so they are not unseen. Compare on other prompts."
                )
            if scorer and any(_same_scorer(run, scorer, reward) for reward in spec.rewards):
                warnings.append(
                    f"The judge, {scorer}, is the reward that {who} was trained on, so a model that only "
                    "exploits its flaws would win too. Confirm with people or another scorer."
                )
            elif scorer in spec.data.scorers:
                notes.append(
                    f"The judge, {scorer}, also cast votes that {who} was trained on. A win shows that the "
                    "model learned this scorer's taste, not that people prefer it."
                )
    return Caveats(list(dict.fromkeys(warnings)), list(dict.fromkeys(notes)), contaminated)


def _same_scorer(run: RunFolder, one: str, other: str) -> bool:
    """One reward model can go by its run's name, a folder, or a built-in name."""
    one, other = ALIASES.get(one, one), ALIASES.get(other, other)
    first, second = reward_run(run.root, one), reward_run(run.root, other)
    return one == other or bool(first and second and first.name == second.name)
