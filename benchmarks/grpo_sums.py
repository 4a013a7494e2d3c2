"""The right-answers recipe: GRPO on sums, rewarded by their reference column, and accuracy on test sums.

Each model answers each sum once by sampling, as a comparison would, and once greedily. "Anywhere" counts
an answer that holds the right number at any place, even if it goes on or is cut off, which is lenient to a
model that rambles. With --split validation, for choosing settings, no test prompt is read.
"""

import re

import numpy as np
from scipy.stats import bootstrap

from harness import conclude, experiment, minutes
from lab.analysis.verdicts.intervals import fixed
from lab.config.sampling import Sampling
from lab.data import snapshot
from lab.inference.references import local
from lab.load import load_engine, load_scorer
from lab.store import datasets

TOKENS = 64
DECODING = {
    "sampled": Sampling(max_new_tokens=TOKENS),
    "greedy": Sampling(max_new_tokens=TOKENS, temperature=0),
}


def share(right: np.ndarray) -> str:
    estimate = fixed(right)
    return f"{estimate.value:.1%} ({estimate.low:.1%} to {estimate.high:.1%})"


with experiment(__doc__, split="test") as given:
    ws = given.ws
    run = ws.pipeline("right-answers", **given.settings)[0].wait()
    spec, frozen = run._folder.spec(), snapshot.read(run._folder, "prompts")
    prompts, columns = frozen.validation, frozen.columns_of(frozen.validation)
    if given.split == "test":
        unseen = list(datasets.prompts(ws._db, datasets.get(ws._db, spec.dataset).id, "test"))
        prompts, columns = [prompt.messages for prompt in unseen], [prompt.columns for prompt in unseen]
    found = [diagnosis.name for diagnosis in run.diagnoses()]
    print(f"{run.summary['rollouts']:.0f} rollouts in {minutes(run):.1f} minutes; diagnoses: {found}")
    print(f"Strength {run.strength:g}. Accuracy on {len(prompts)} {given.split} sums, with 95% intervals:")

    scorer, gains = load_scorer(ws.path, "reference"), {}
    engines = [load_engine(local(ws.path, model)) for model in (spec.model, run.name)]
    for decoding, sampling in DECODING.items():
        written = [[answer for (answer,) in engine.generate(prompts, sampling)] for engine in engines]
        measures = {
            "final answer": [scorer.score(prompts, answers, columns=columns) for answers in written],
            "anywhere": [
                [own["answer"] in re.findall(r"\d+", a.text) for own, a in zip(columns, answers, strict=True)]
                for answers in written
            ],
        }
        for measure, values in measures.items():
            before, after = np.array(values, dtype=float)
            low, high = bootstrap([after - before], np.mean, method="percentile", rng=0).confidence_interval
            gains[decoding, measure] = low
            gain = f"{100 * np.mean(after - before):+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"
            print(f"{decoding}, {measure}: {share(before)} before, {share(after)} after; {gain}")
        for prompt, old, new in list(zip(prompts, *written, strict=True))[:: len(prompts) // 8]:
            print(f"    {prompt[-1]['content']}\n      before: {old.text!r}\n      after:  {new.text!r}")
    conclude(
        {
            **{
                f"{way} accuracy rose, clear of its interval": gains[way, "final answer"] > 0
                for way in DECODING
            },
            "healthy": not found,
        }
    )
