"""The fast forward pass: sequences are laid out as a tree, so what they share is encoded once.

A pass is one row of tokens with no padding. Each token keeps the position that it has in its own
sequence, and attends to its ancestors alone, so the result is that of separate sequences.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from lab.models.loading import context_length
from lab.models.render import Ids

# A masked pass pays for attention between all of its tokens, so passes are kept short, and grow
# beyond the budget only to avoid encoding a long prompt again.
_WORTH_SHARING = 48
_STRETCH = 4


@dataclass(frozen=True)
class Read:
    """A sequence, and the positions whose hidden states are wanted."""

    ids: Ids
    positions: tuple[int, ...]


@dataclass
class _Tree:
    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    """Nodes are in depth-first order, so node j's descendants are those from j up to ends[j]."""
    picks: dict[int, list[int]] = field(default_factory=dict)
    """For each read, by its place in the batch, the nodes that it wants."""


def pass_tokens(device: torch.device) -> int:
    return 2048 if device.type == "cuda" else 384


def packed_states(backbone: Any, reads: Sequence[Read]) -> Tensor:
    """The wanted hidden states of each read in turn, as [positions, hidden]."""
    budget = pass_tokens(backbone.device)
    trees = list(_grow(reads, budget, min(_STRETCH * budget, context_length(backbone.config))))
    # Past this size, memory matters more than time: each pass is computed again for its gradient.
    recompute = len(trees) > 1 and sum(len(tree.tokens) for tree in trees) > 2 * _STRETCH * budget
    states: dict[int, Tensor] = {}
    for tree in trees:
        if recompute and torch.is_grad_enabled():
            picked = checkpoint(_encode, backbone, tree, use_reentrant=False)
        else:
            picked = _encode(backbone, tree)
        states.update(zip(tree.picks, picked.split([len(n) for n in tree.picks.values()]), strict=True))
    return torch.cat([states[place] for place in range(len(reads))])


def padded_states(backbone: Any, reads: Sequence[Read]) -> Tensor:
    """The same by the plain path: one call on rows padded at the right."""
    ids, mask = padded([read.ids for read in reads], input_device(backbone))
    states = backbone(input_ids=ids, attention_mask=mask, use_cache=False).last_hidden_state
    return torch.cat([states[row, list(read.positions)] for row, read in enumerate(reads)])


def input_device(model: Any) -> torch.device:
    """Where the model computes. FSDP may keep its weights elsewhere between calls."""
    mesh = getattr(next(model.parameters()), "device_mesh", None)
    return model.device if mesh is None else torch.device(mesh.device_type)


def padded(rows: Sequence[Sequence[int]], device: torch.device, pad_id: int = 0) -> tuple[Tensor, Tensor]:
    """Rows padded at the right, and their mask."""
    ids = pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, pad_id)
    mask = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
    return ids.to(device), mask.long().to(device)


def obstacle(config: Any, max_length: int) -> str | None:
    """Why a model cannot take the fast pass, where a short trial would not show it."""
    config = config.get_text_config()
    if config._attn_implementation not in ("sdpa", "eager"):
        return f"{config._attn_implementation} attention takes no custom mask"
    kinds = set(getattr(config, "layer_types", None) or [])
    if others := kinds - {"full_attention", "sliding_attention", "chunked_attention"}:
        return f"it has {others.pop()} layers"
    windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
    if kinds != {"full_attention"} and any(window and window < max_length for window in windows):
        return "its sliding window is shorter than max_length"
    if "local" in getattr(config, "attention_layers", []):
        return "it has local attention layers"
    if getattr(config, "router_aux_loss_coef", 0):
        return "its router's loss is computed over whole rows"
    return None


def _grow(reads: Sequence[Read], budget: int, most: int) -> Iterator[_Tree]:
    tree, path, previous = _Tree(), list[int](), Ids()
    # In sorted order, each sequence shares the most with the one before it.
    for place in sorted(range(len(reads)), key=lambda place: reads[place].ids):
        ids = reads[place].ids
        shared = len(os.path.commonprefix([previous, ids]))  # noqa: RUF071
        size = len(tree.tokens) + len(ids) - shared
        if (
            tree.tokens
            and shared < len(ids)
            and size > (most if shared >= _WORTH_SHARING else min(budget, most))
        ):
            yield tree
            tree, shared, size = _Tree(), 0, len(ids)
        path = [*path[:shared], *range(len(tree.tokens), size)]
        tree.tokens += ids[shared:]
        tree.depths += range(shared, len(ids))
        tree.ends += [size] * (len(ids) - shared)
        for node in path[:shared]:
            tree.ends[node] = size
        tree.picks[place] = [path[position] for position in reads[place].positions]
        previous = ids
    yield tree


def _encode(backbone: Any, tree: _Tree) -> Tensor:
    tokens, depths, ends = torch.tensor([tree.tokens, tree.depths, tree.ends], device=backbone.device)
    nodes = torch.arange(len(tokens), device=backbone.device)
    sees = (nodes[None] <= nodes[:, None]) & (nodes[:, None] < ends[None])
    device_type = backbone.device.type
    autocast = torch.is_autocast_enabled(device_type)
    dtype = torch.get_autocast_dtype(device_type) if autocast else backbone.dtype
    mask = torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, torch.finfo(dtype).min)
    output = backbone(
        input_ids=tokens[None], position_ids=depths[None], attention_mask=mask[None, None], use_cache=False
    )
    wanted = [node for picks in tree.picks.values() for node in picks]
    return output.last_hidden_state[0].index_select(0, nodes.new_tensor(wanted))
