"""A reward model on people's votes: for each fold of whole topics, train on the others and test on it."""

import pandas as pd

from harness import conclude, experiment, json_lines, minutes

ABOUT_DATA = "JSON Lines with prompt, chosen, rejected and fold."

with experiment(__doc__, ABOUT_DATA, model="sentence-transformers/all-MiniLM-L6-v2") as given:
    rows = pd.DataFrame(json_lines(given.path))
    right = by_length = pairs = 0.0
    for fold in sorted(set(rows["fold"])):
        name, held = f"fold-{fold}", rows["fold"] == fold
        for split, part in {"train": rows[~held], "test": rows[held]}.items():
            given.ws.import_file(part[["prompt", "chosen", "rejected"]], name, split=split)
        run = given.ws.train("reward", model=given.model, dataset=name, **given.settings).wait()
        report = run.evaluate().to_dict()
        print(
            f"fold {fold}: {report['accuracy']:.3f} on {report['pairs']} pairs, where length gives "
            f"{report['length_baseline']:.3f}; trained in {minutes(run):.1f} minutes",
            flush=True,
        )
        right += report["accuracy"] * report["pairs"]
        by_length += report["length_baseline"] * report["pairs"]
        pairs += report["pairs"]
    print(f"overall: {right / pairs:.3f} on {pairs:.0f} pairs, where length gives {by_length / pairs:.3f}")
    conclude({"accuracy of 0.80 or more": right / pairs >= 0.8})
