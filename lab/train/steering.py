"""A warm start for DPO from steering vectors, as in CAA (Panickssery et al. 2023, arXiv:2312.06681).

A policy gradient credits every token of a winner, so from a few hundred pairs it is mostly noise. These two
estimates are far less so:

- For a tone or a subject, the mean difference between winners' and losers' hidden states, in middle layers.
- For wording, a vector in the last layer that shifts the logits: see `word_vector`.

Each goes into one rank of the adapter. B holds the vector, and A a gate that is 1 on answers like the rated
ones, and 0 on prompts and on the anchors' answers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lab.models.forward.tree import Read, common_prefix, grow_trees
from lab.models.loading import context_length
from lab.models.render import Tokens
from lab.models.threads import share_cores
from lab.progress import counting, report
from lab.train.tokenize import TokenGroup
from lab.train.word_vector import word_vector

SCALE = 1.2
"""The shift over all middle layers, in units of the median distance between a winner and its loser."""
_DEPTHS = (0.34, 0.47, 0.6, 0.74)
_MOST_ROWS = 256
_PASS_TOKENS, _LONGEST_PASS = 512, 2048
"""A pass grows to the second only to avoid encoding a long prompt again."""
_GATE_TOKENS = 2048
_ANCHOR_WEIGHT = 3.0
_PROMPT_WEIGHT = 0.3
_RIDGE = 0.03


@dataclass(frozen=True)
class _Activations:
    """Of one row at one layer."""

    mean_state: Tensor
    """The residual stream after the layer, averaged over the answer."""
    sizes: Tensor
    """Its standard deviation at each of the answer's tokens."""
    on_prompt: Tensor
    """A sample of the inputs to the MLP's output projection, as [tokens, width]."""
    on_answer: Tensor


def sites(model: Any, mlp_linears: Mapping[str, int]) -> dict[int, str]:
    """The output projection of the MLP in each layer to steer.

    There are none where a norm follows the MLP, as in Gemma, since it would rescale the vector.
    """
    if any("post_feedforward" in name or "post_mlp" in name for name, _ in model.named_modules()):
        return {}
    config = model.config.get_text_config()
    last = config.num_hidden_layers - 1
    wanted = {int(share * config.num_hidden_layers) for share in _DEPTHS} - {last}
    if type(_final_norm(model)).__name__.endswith("RMSNorm"):
        wanted.add(last)
    return {
        layer: name
        for name, layer in mlp_linears.items()
        if layer in wanted and _out_features(model.get_submodule(name)) == config.hidden_size
    }


@torch.no_grad()
def warm_start(
    model: Any,
    names: Mapping[int, str],
    groups: Sequence[TokenGroup],
    anchors: Sequence[Tokens],
    scale: float,
    progress: Callable[[int, int], None],
    *,
    packs: bool,
) -> None:
    """`model` is the transformers model that holds the adapter. `packs` says that it can read a tree."""
    projections = {layer: model.get_submodule(name) for layer, name in names.items()}
    last, norm = model.config.get_text_config().num_hidden_layers - 1, _final_norm(model)
    measured = _clearest(groups)
    rated = _record(model, projections, [row for group in measured for row in group.answers], progress, packs)
    general = _record(model, projections, anchors, partial(report, "Reading the general answers"), packs)
    for layer, projection in counting("Fitting the steering vectors", projections.items()):
        seen = [row[layer] for row in rated]
        if layer == last:
            head = model.get_output_embeddings().weight
            # Some norms store their gain less one, so it is measured.
            vector = word_vector(groups, head, norm(head.new_ones(head.shape[1])), scale)
            vector *= torch.cat([row.sizes for row in seen]).median()  # Which the final norm divides by.
        else:
            vector = _mean_difference(measured, torch.stack([row.mean_state for row in seen]))
            vector *= scale * SCALE / len(names.keys() - {last})
        (adapter,) = projection.active_adapters
        projection.lora_A[adapter].weight[0] = _gate(seen, [row[layer] for row in general])
        projection.lora_B[adapter].weight[:, 0] = vector / projection.scaling[adapter]


def _clearest(groups: Sequence[TokenGroup]) -> list[TokenGroup]:
    """As many as are worth a forward pass: those whose answers the judge tells furthest apart."""
    ordered = sorted(groups, key=lambda group: -group.spread)
    before = accumulate((len(group.answers) for group in ordered), initial=0)
    return [group for group, rows in zip(ordered, before, strict=False) if rows < _MOST_ROWS]


def _final_norm(model: Any) -> Any:
    return getattr(model.get_decoder(), "norm", None)


def _out_features(linear: Any) -> int:
    return linear.out_features if isinstance(linear, torch.nn.Linear) else linear.nf


def _record(
    model: Any,
    projections: Mapping[int, Any],
    rows: Sequence[Tokens],
    progress: Callable[[int, int], None],
    packs: bool,
) -> list[dict[int, _Activations]]:
    inputs: dict[int, Tensor] = {}
    unnormed: dict[int, Tensor] = {}
    found: dict[int, dict[int, _Activations]] = {}

    def keep(kept: dict[int, Tensor], layer: int, _: Any, args: tuple[Tensor, ...]) -> None:
        kept[layer] = args[0]

    def sample(nodes: list[int], offset: int) -> list[int]:
        stride = max(1, math.ceil(len(nodes) * len(rows) / _GATE_TOKENS))
        return nodes[offset % min(stride, len(nodes) or 1) :: stride]

    with ExitStack() as hooks:
        for layer, projection in projections.items():
            hooks.enter_context(projection.register_forward_pre_hook(partial(keep, inputs, layer)))
        # transformers gives the last layer's states after the final norm.
        if (last := model.config.get_text_config().num_hidden_layers - 1) in projections:
            hooks.enter_context(_final_norm(model).register_forward_pre_hook(partial(keep, unnormed, last)))
        shared = common_prefix(row.prompt[:-1] for row in rows) if packs else ()
        cache, skip = None, len(shared) if len(shared) >= _PASS_TOKENS // 4 else 0
        if skip:
            ids = torch.tensor([shared], device=model.device)
            cache = model.base_model(input_ids=ids, use_cache=True).cache
        on_shared = dict(inputs)
        reads = [Read(row.ids[skip:], tuple(range(len(row.ids) - skip))) for row in rows]
        longest = min(_LONGEST_PASS, context_length(model.config)) if packs else 0
        for tree in grow_trees(reads, _PASS_TOKENS, longest) if rows else ():
            progress(len(found), len(rows))
            share_cores()
            given = (
                tree.inputs(model, skip)
                if packs
                else {"input_ids": torch.tensor([tree.tokens], device=model.device)}
            )
            states = model.base_model(
                **given, cache=deepcopy(cache), use_cache=False, output_hidden_states=True
            ).hidden_states
            inputs |= {layer: torch.cat([x, inputs[layer]], -2) for layer, x in on_shared.items()}
            for index, picked in tree.picks.items():
                start, nodes = len(rows[index].prompt), [*range(skip), *(skip + node for node in picked)]
                # The first token is an attention sink, whose activations would dwarf the rest.
                parts = nodes[1 : start - 1], nodes[start - 1 :]
                own = {
                    at: unnormed.get(at, states[at + 1])[0, picked[start - skip :]].float() for at in inputs
                }
                found[index] = {
                    layer: _Activations(
                        own[layer].mean(0),
                        own[layer].std(-1),
                        *(x.flatten(end_dim=-2)[sample(part, index)].float() for part in parts),
                    )
                    for layer, x in inputs.items()
                }
    return [found[index] for index in range(len(rows))]


def _mean_difference(groups: Sequence[TokenGroup], states: Tensor) -> Tensor:
    """Each prompt gives one unit vector, so that no odd pair outweighs the rest."""
    distances, directions = [], []
    for group, own in zip(groups, states.split([len(group.answers) for group in groups]), strict=True):
        gaps = torch.stack([own[pair.chosen] - own[pair.rejected] for pair in group.pairs])
        distances.append(gaps.norm(dim=1).mean())
        directions.append(normalize(gaps.new_tensor([pair.weight for pair in group.pairs]) @ gaps, dim=0))
    return normalize(torch.stack(directions).sum(0), dim=0) * torch.stack(distances).median()


def _gate(rated: Sequence[_Activations], general: Sequence[_Activations]) -> Tensor:
    """Ridge regression. Where the MLP is wider than the tokens are many, its dual form costs less."""
    kinds = [
        ([row.on_answer for row in rated], 1.0, 1.0),
        ([row.on_answer for row in general], _ANCHOR_WEIGHT, 0.0),
        ([row.on_prompt for row in rated], _PROMPT_WEIGHT, 0.0),
    ]
    features, targets = [], []
    for rows, weight, target in kinds:
        if count := sum(map(len, rows)):
            features.append(torch.cat(rows) * math.sqrt(weight / count))
            targets += [target * math.sqrt(weight / count)] * count
    x = torch.cat(features)
    y, dual = x.new_tensor(targets), len(x) < x.shape[1]
    gram = x @ x.T if dual else x.T @ x
    gram.diagonal().add_(_RIDGE * gram.trace() / x.shape[1])
    return x.T @ torch.linalg.solve(gram, y) if dual else torch.linalg.solve(gram, x.T @ y)
