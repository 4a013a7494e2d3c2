"""Does the prompt that `lab prompt` finds meet the criteria as often as the first six edits do?

The folder holds prompts.jsonl, votes.jsonl with an edit column, and guidelines.txt, for a support team.
"""

import time
from pathlib import Path

from harness import conclude, experiment
from lab.config.sampling import Sampling
from lab.data import examples
from lab.inference.references import resolve
from lab.kept import keeping_models
from lab.load import engine_for, load_criteria
from lab.scoring.criteria import passes_all
from lab.store import datasets

SAMPLING = {"temperature": 0.3, "max_new_tokens": 96}

with (
    experiment(__doc__, "The folder.", model="HuggingFaceTB/SmolLM2-360M-Instruct", samples=3) as given,
    keeping_models(),
):
    given.ws.import_file(given.path / "prompts.jsonl", "support")
    data = given.ws.import_file(given.path / "votes.jsonl", "support")
    guidelines = (given.path / "guidelines.txt").read_text(encoding="utf-8")
    info = data.configure(guidelines=guidelines, criteria=Path(__file__).with_name("support_criteria.yaml"))

    began = time.process_time()
    found = data.prompt(given.model, **SAMPLING)
    print(found.tried().round(2).to_string(index=False), found.sentence, sep="\n")
    print(f"The search took {time.process_time() - began:.0f} CPU seconds.")

    db = given.ws._db
    model, six = resolve(db, given.model), examples.shortlist(examples.edits(db, info.id).values(), 6)
    arms = {
        "as it is": engine_for(db, model),
        "guidelines and the first six edits": engine_for(db, model, "", guidelines, six),
        "the prompt that was found": engine_for(db, resolve(db, found.name)),
    }
    tests, criteria = (
        [one.messages for one in datasets.prompts(db, info.id, "test")],
        load_criteria(db, info.id),
    )
    rates = {}
    for name, engine in arms.items():
        answers = [one for own in engine.generate(tests, Sampling(**SAMPLING), given.samples) for one in own]
        passes = criteria.passes([prompt for prompt in tests for _ in range(given.samples)], answers)
        rates[name] = (passes_all(passes) & [answer.ended for answer in answers]).mean()
        each = ", ".join(
            f"{what} {rate:.0%}" for what, rate in zip(criteria.names, (passes != 0).mean(0), strict=True)
        )
        print(f"\n{name}: {rates[name]:.0%} of {len(answers)} test answers end and pass all ({each})")
        for prompt, answer in list(zip(tests, answers[:: given.samples], strict=True))[::4]:
            print(f"  {prompt[-1]['content'][-90:]!r}\n    {answer.text!r}")

_, usual, chosen = rates.values()
conclude({"the prompt that was found passes at least as often as the first six edits": chosen >= usual})
