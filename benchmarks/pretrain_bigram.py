"""Pretraining from scratch against a bigram model, on the same tokens and the same held-out text."""

import math
from collections import Counter
from itertools import pairwise

from harness import conclude, experiment, minutes
from lab.data import snapshot
from lab.models import loading
from lab.models.render import Renderer


def bigram_loss(train: list[int], held: list[int], vocabulary: int, discount: float) -> float:
    """Nats per token under interpolated Kneser-Ney smoothing."""
    pairs, contexts = Counter(pairwise(train)), Counter(train[:-1])
    followers, precursors = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)

    def probability(a: int, b: int) -> float:
        alone = (precursors[b] + 1) / (len(pairs) + vocabulary)
        seen = max(pairs[a, b] - discount, 0) + discount * followers[a] * alone
        return seen / contexts[a] if contexts[a] else alone

    return -sum(math.log(probability(a, b)) for a, b in pairwise(held)) / (len(held) - 1)


with experiment(__doc__, "A file of plain text.") as given:
    given.ws.import_file(given.path, "text", kind="text")
    run = given.ws.train("pretrain", dataset="text", **given.settings).wait()
    renderer = Renderer(loading.load_tokenizer(str(run._folder.model)))
    data = snapshot.read(run._folder, "text")
    train, held = (
        [t for text in part for t in renderer.text_ids(text)] for part in (data.train, data.validation)
    )
    # The baseline gets the advantage of choosing its discount on the held-out text.
    baseline = min(bigram_loss(train, held, len(renderer.tokenizer), tenth / 10) for tenth in range(5, 10))
    loss = run.summary["eval_loss"]
    print(f"held-out loss on {len(held):,} tokens: {loss:.3f} nats after {minutes(run):.1f} minutes")
    print(f"bigram: {baseline:.3f} nats")
    print(run.samples().tail(2)[["prompt", "text"]].to_dict("records"))
    conclude({"better than the bigram": loss < baseline})
