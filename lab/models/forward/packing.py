"""The fast forward pass: a batch goes through the model as prefix trees, each within a budget of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from lab.models.forward import prefix
from lab.models.forward.architectures import architecture_of
from lab.models.forward.tree import Read, Tree, grow_trees
from lab.models.loading import context_length
from lab.models.threads import share_cores
from lab.progress import counting

_BUDGETS: WeakKeyDictionary[Any, "Budget"] = WeakKeyDictionary()


@dataclass(frozen=True)
class Budget:
    """How many tokens a model takes at once."""

    pass_tokens: int
    kept_tokens: int
    """Activations are kept for up to this many. Earlier passes are computed again for their gradients."""

    @property
    def longest_pass(self) -> int:
        """A pass grows to this only to avoid encoding a long prompt again."""
        return max(self.pass_tokens, self.kept_tokens // 2)

    @property
    def long_prefix(self) -> int:
        """From this many tokens, a prefix has a pass of its own, and is in no tree."""
        return max(self.longest_pass // 4, 1)

    def beside(self, tokens: int) -> "Budget":
        """What is left while the activations of so many are kept."""
        left = max(self.kept_tokens - tokens, 1)
        return Budget(min(self.pass_tokens, left), left)


def default_budget(device: torch.device) -> Budget:
    """The fastest, given the memory. A CPU gains from passes that stay in its cache."""
    return Budget(8192, 16_384) if device.type == "cuda" else Budget(1024, 3072)


def budget_of(backbone: Any) -> Budget:
    return _BUDGETS.get(backbone) or default_budget(input_device(backbone))


def set_budget(backbone: Any, budget: Budget) -> None:
    _BUDGETS[backbone] = budget


def packed_states(backbone: Any, reads: Sequence[Read]) -> Tensor:
    """The wanted hidden states of each read in turn, as [positions, hidden]."""
    budget, architecture = budget_of(backbone), architecture_of(backbone)
    own = architecture(backbone) if architecture else None
    earlier = prefix.earlier_than(reads, backbone, own, budget.long_prefix) if own else ()
    if earlier:
        start = len(earlier[0][0])
        reads = [read.after(start) for read in reads]
        budget = budget.beside(start) if torch.is_grad_enabled() else budget

    def encode(tree: Tree) -> Tensor:
        share_cores()
        if own:
            states = tree.states(own, earlier)
        else:
            states = backbone(**tree.inputs(backbone), use_cache=False).last_hidden_state[0]
        wanted = [node for picks in tree.picks.values() for node in picks]
        return states.index_select(0, torch.tensor(wanted, dtype=torch.long, device=states.device))

    longest = min(budget.longest_pass, context_length(backbone.config))
    trees = list(grow_trees(reads, budget.pass_tokens, longest))
    later_tokens = sum(len(tree.tokens) for tree in trees)
    states: dict[int, Tensor] = {}
    for tree in trees if torch.is_grad_enabled() else counting("Reading the answers, in batches", trees):
        # The backward pass takes the last trees first, and so has freed them before it computes one again.
        if torch.is_grad_enabled() and later_tokens > max(budget.kept_tokens, len(tree.tokens)):
            picked = checkpoint(encode, tree, use_reentrant=False)
        else:
            picked = encode(tree)
        later_tokens -= len(tree.tokens)
        states.update(zip(tree.picks, picked.split([len(n) for n in tree.picks.values()]), strict=True))
    return torch.cat([states[index] for index in range(len(reads))])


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
