"""A warm start for DPO from a steering vector, as in CAA (Panickssery et al. 2023, arXiv:2312.06681).

A policy gradient credits every token of a winner, so from a hundred noisy votes it is mostly noise. The
mean difference between winners' and losers' hidden states is far less so. It goes into one rank of the
adapter: B holds the vector, and A a gate that is 1 on answers like the rated ones, and 0 on prompts and on
the anchors' answers.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lab.models.render import Tokens
from lab.train.tokenize import TokenGroup

SCALE = 1.2
"""The shift over all layers, in units of the median distance between a winner and its loser."""
_DEPTHS = (0.34, 0.47, 0.6, 0.74)
_GATE_TOKENS = 2048
_ANCHOR_WEIGHT = 3.0
_PROMPT_WEIGHT = 0.3
_RIDGE = 0.03


@dataclass(frozen=True)
class _Activations:
    """Of one row at one layer."""

    mean_state: Tensor
    """The residual stream after the layer, averaged over the answer."""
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
    depth = config.num_hidden_layers
    # The last layer's hidden state is reported after the final norm.
    wanted = {int(share * depth) for share in _DEPTHS} - {depth - 1}
    return {
        layer: name
        for name, layer in mlp_linears.items()
        if layer in wanted and _out_features(model.get_submodule(name)) == config.hidden_size
    }


@torch.no_grad()
def warm_start(
    model: Any, names: Mapping[int, str], groups: Sequence[TokenGroup], anchors: Sequence[Tokens]
) -> None:
    """`model` is the transformers model that holds the adapter."""
    projections = {layer: model.get_submodule(name) for layer, name in names.items()}
    rated = list(_record(model, projections, [row for group in groups for row in group.answers]))
    general = list(_record(model, projections, anchors))
    for layer, projection in projections.items():
        seen = [row[layer] for row in rated]
        vector = _vector(groups, torch.stack([row.mean_state for row in seen]))
        gate = _gate(seen, [row[layer] for row in general])
        (adapter,) = projection.active_adapters
        projection.lora_A[adapter].weight[0] = gate
        projection.lora_B[adapter].weight[:, 0] = vector * SCALE / len(names) / projection.scaling[adapter]


def _out_features(linear: Any) -> int:
    return linear.out_features if isinstance(linear, torch.nn.Linear) else linear.nf


def _record(
    model: Any, projections: Mapping[int, Any], rows: Sequence[Tokens]
) -> Iterator[dict[int, _Activations]]:
    inputs: dict[int, Tensor] = {}

    def keep(layer: int, _: Any, args: tuple[Tensor, ...]) -> None:
        inputs[layer] = args[0].flatten(0, -2)

    def sample(tokens: Tensor, offset: int) -> Tensor:
        stride = max(1, math.ceil(len(tokens) * len(rows) / _GATE_TOKENS))
        return tokens[offset % min(stride, len(tokens) or 1) :: stride].to(torch.float32, copy=True)

    with ExitStack() as hooks:
        for layer, projection in projections.items():
            hooks.enter_context(projection.register_forward_pre_hook(partial(keep, layer)))
        for index, row in enumerate(rows):
            ids, start = torch.tensor([row.ids], device=model.device), len(row.prompt)
            states = model.base_model(input_ids=ids, use_cache=False, output_hidden_states=True).hidden_states
            # The first token is an attention sink, whose activations would dwarf the rest.
            yield {
                layer: _Activations(
                    states[layer + 1][0, start:].float().mean(0),
                    sample(x[1 : start - 1], index),
                    sample(x[start - 1 :], index),
                )
                for layer, x in inputs.items()
            }


def _vector(groups: Sequence[TokenGroup], states: Tensor) -> Tensor:
    """Each prompt gives one unit vector, so that no odd pair outweighs the rest."""
    distances, directions = [], []
    for group, own in zip(groups, states.split([len(group.answers) for group in groups]), strict=True):
        gaps = torch.stack([own[pair.chosen] - own[pair.rejected] for pair in group.pairs])
        distances.append(gaps.norm(dim=1).mean())
        directions.append(normalize(gaps.new_tensor([pair.weight for pair in group.pairs]) @ gaps, dim=0))
    return normalize(torch.stack(directions).sum(0), dim=0) * torch.stack(distances).median()


def _gate(rated: Sequence[_Activations], general: Sequence[_Activations]) -> Tensor:
    """Ridge regression in its dual form, whose cost does not grow with the square of the MLP's width."""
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
    kernel = x @ x.T
    kernel.diagonal().add_(_RIDGE * kernel.trace() / x.shape[1])
    return x.T @ torch.linalg.solve(kernel, x.new_tensor(targets))
