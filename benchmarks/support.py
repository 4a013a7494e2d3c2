"""Does a round teach a support team's guidelines, from its edits and from criteria?

The folder holds prompts.jsonl, votes.jsonl with an edit column, and guidelines.txt. The last step writes a
blind sheet, for someone to judge by the guidelines alone.
"""

from pathlib import Path

import yaml

from harness import conclude, experiment
from lab.analysis.variety import repetition
from lab.load import load_criteria
from lab.scoring.criteria import passes_all
from lab.store import datasets
from lab.types import Answer, as_text

TEMPERATURES = (0.3, 0.9)
MORE = [{"name": "language", "scorer": "same_language"}, {"name": "no made-up figures", "scorer": "grounded"}]
LOOP = 0.25
"""An answer loops if this share of its pairs of words are repeats."""

with experiment(__doc__, "The folder.", model="HuggingFaceTB/SmolLM2-360M-Instruct", tuning=0) as given:
    ws = given.ws
    if not ws.datasets():
        ws.import_file(given.path / "prompts.jsonl", "support")
        ws.import_file(given.path / "votes.jsonl", "support").configure(
            guidelines=(given.path / "guidelines.txt").read_text(encoding="utf-8"),
            criteria=[*yaml.safe_load(Path(__file__).with_name("support_criteria.yaml").read_bytes()), *MORE],
        )
    data = ws.dataset("support")
    done = data.rounds()[0] if data.rounds() else data.round(given.model, votes=0, **given.settings)
    print(done)
    if given.tuning:
        for row in done.answers().itertuples():
            print(f"{row.prompt[-90:]!r}\n    {row.after!r}")
        raise SystemExit

    prompts = {as_text(one.messages): one.messages for one in datasets.prompts(ws._db, data._id, "test")}
    criteria, targets = load_criteria(ws._db, data._id), {}
    for temperature in TEMPERATURES:
        print(verdict := ws.compare(done.run, given.model, dataset="support", temperature=temperature))
        for model, rows in verdict.answers().groupby("model"):
            answers = list(map(Answer, rows["text"], rows["ended"]))
            share = passes_all(criteria.passes([prompts[text] for text in rows["prompt"]], answers)).mean()
            loops = sum(not one.ended or repetition([one.text]) >= LOOP for one in answers)
            said = f"{model} at temperature {temperature}: {share:.0%} pass all, and {loops} loop"
            print(said)
            if model == done.run.name:
                targets[said] = share >= 0.8 and not loops
        print(f"To judge it blind: lab verdicts {verdict.name} --sheet FILE --workspace {ws.path}")
    conclude(targets)
