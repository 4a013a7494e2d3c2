"""DPO on people's votes: how often its implicit reward agrees with their majority, on held-out prompts."""

import json

import numpy as np
import pandas as pd
import torch

from harness import conclude, experiment, minutes
from lab.analysis.verdicts import intervals
from lab.inference.references import local
from lab.load import locate
from lab.models.forward.head import score_tokens
from lab.models.forward.packing import packed_states
from lab.models.forward.tree import Read
from lab.models.language import LanguageModel
from lab.runs.devices import SMALL_MODEL
from lab.types import Answer

COLUMNS = {
    "prompt": ["instruction", "input"],
    "a": "response1",
    "b": "response2",
    "winner": ["annotator1", "annotator2", "annotator3"],
}


@torch.no_grad()
def log_probs(source: str, pairs: pd.DataFrame, max_length: int) -> np.ndarray:
    """Of each pair's chosen and rejected answer, as [pairs, 2]."""
    engine, known = LanguageModel.load(source), {}
    for key, rows in pairs.groupby("key"):
        texts = sorted({*rows["chosen"], *rows["rejected"]})
        rendered = engine.renderer.render(rows["prompt"].iloc[0], list(map(Answer, texts)), max_length)
        reads = [Read(row.ids[:-1], tuple(range(len(row.prompt) - 1, len(row.ids) - 1))) for row in rendered]
        targets = torch.tensor(
            [token for row in rendered for token in row.answer], device=engine.model.device
        )
        scores = score_tokens(engine.model.lm_head, packed_states(engine.model.model, reads), targets, 1)
        parts = scores.log_probs.split([len(row.answer) for row in rendered])
        known |= {(key, text): part.sum().item() for text, part in zip(texts, parts, strict=True)}
    return np.array(
        [[known[row.key, row.chosen], known[row.key, row.rejected]] for row in pairs.itertuples()]
    )


def accuracy(pairs: pd.DataFrame, margins: np.ndarray) -> tuple[float, str]:
    """Pairs of one prompt are correlated, so the prompt is the interval's unit."""
    by_prompt = pd.Series((np.sign(margins) + 1) / 2).groupby(pairs["key"].to_numpy())
    found = intervals.fixed(by_prompt.mean().to_numpy(), weights=by_prompt.size().to_numpy())
    return found.value, f"{found.value:.3f} ({found.low:.3f} to {found.high:.3f})"


with experiment(__doc__, "PandaLM's test set.", model=SMALL_MODEL) as given:
    data = given.ws.import_file(given.path, "people", map=COLUMNS)
    settings = {"samples": 0, "validation_share": 0, "strength": 1, **given.settings}
    run = given.ws.train("dpo", model=given.model, dataset=data, **settings).wait()
    pairs = pd.read_json(data.export(given.ws.path / "held-out.jsonl", split="test"), lines=True, dtype=False)
    pairs["key"] = pairs["prompt"].map(json.dumps)
    for side in ("chosen", "rejected"):
        pairs[side] = [turns[0]["content"] for turns in pairs[side]]
    sources = locate(local(given.ws.path, run.name)), given.model
    ratios = np.subtract(*(log_probs(source, pairs, run.config["max_length"]) for source in sources))
    learned, said = accuracy(pairs, ratios[:, 0] - ratios[:, 1])
    length, by_length = accuracy(pairs, (pairs["chosen"].str.len() - pairs["rejected"].str.len()).to_numpy())
    print(f"Trained on {run.summary['rows_used']} pairs in {minutes(run):.1f} minutes.")
    print(f"On {len(pairs)} pairs of {pairs['key'].nunique()} held-out prompts: {said}. Length: {by_length}.")
    conclude({"more accurate than length": learned > length})
