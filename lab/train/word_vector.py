"""A steering vector for a taste in wording. Added before the output layer, it is a bias on the logits.

How well an answer ranks is regressed on the mean output embedding of its tokens. That gives every token a
value, and like tokens get like values, so it reaches words that no ranked answer holds. If a taste is a sum
over tokens, adding their values to the logits is the most that one step can gain for a given KL divergence.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from lab.train.tokenize import TokenGroup

SPREAD = 0.7
"""The standard deviation of the shift in the logits, over the answers' tokens."""
_MOST_SHIFT = 3.0
"""For any common token. A taste for one word would otherwise put the whole spread on it, and loop."""
_COMMON = 5
_WHITENING = 0.25
_SMOOTHING_TOKENS = 5
_RIDGE = 1.0


def word_vector(groups: Sequence[TokenGroup], head_VD: Tensor, norm_D: Tensor) -> Tensor:
    """To add to the last hidden state, in units of its size. `norm_D` is the final norm's weight."""
    answers, merits = zip(*(merit for group in groups for merit in _merits(group)), strict=True)
    tokens = torch.tensor([token for answer in answers for token in answer], device=head_VD.device)
    seen_S, positions, counts_S = tokens.unique(return_inverse=True, return_counts=True)
    shares_S = counts_S / len(tokens)
    centred_SD = head_VD[seen_S].float() * norm_D.float()
    centred_SD -= shares_S @ centred_SD
    variances_D, axes_DD = torch.linalg.eigh(centred_SD.T * shares_S @ centred_SD)
    whiten_DD = axes_DD * (variances_D.clamp(min=0) + 1e-3 * variances_D.mean()) ** -_WHITENING
    white_SD = centred_SD @ whiten_DD

    parts = positions.split([len(answer) for answer in answers])
    means_ND = torch.stack([white_SD[own].sum(0) / (len(own) + _SMOOTHING_TOKENS) for own in parts])
    by_prompt = means_ND.split([len(group.ranked or group.answers) for group in groups])
    means_ND = torch.cat([own - own.mean(0) for own in by_prompt])
    gram_DD = means_ND.T @ means_ND
    gram_DD.diagonal().add_(_RIDGE * gram_DD.diagonal().mean() + 1e-12)
    weights_D = torch.linalg.solve(gram_DD, means_ND.T @ means_ND.new_tensor(merits))

    shifts_S = white_SD @ weights_D
    spread, largest = (shares_S @ shifts_S**2).sqrt(), (shifts_S * (counts_S >= _COMMON)).abs().max()
    return whiten_DD @ weights_D / max(spread / SPREAD, largest / _MOST_SHIFT, 1e-12)


def _merits(group: TokenGroup) -> Iterator[tuple[Sequence[int], float]]:
    """Each answer's tokens, and how well it did among its prompt's, from 0 to 1 or from -1/2 to 1/2."""
    if group.ranked:
        return ((row.answer, 1 - place / (len(group.ranked) - 1)) for place, row in enumerate(group.ranked))
    net = [0.0] * len(group.answers)
    for pair in group.pairs:
        net[pair.chosen] += pair.weight / 2
        net[pair.rejected] -= pair.weight / 2
    return zip((row.answer for row in group.answers), net, strict=True)
