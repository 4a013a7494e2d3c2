"""Floors under a steered model: it should still name its prompt's subject, still end, and not echo.

Steering takes probability from every token that the taste does not favour, and answers drift off topic. So
where a winner uses a word of its own prompt, or ends, a loss holds that token at its starting probability.
The loss is zero from there up. A taste for short answers leads to copying the prompt, so a second loss keeps
an answer that opens with the prompt's own opening from becoming any more likely.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lab.models.render import Ids, Tokens
from lab.train.tokenize import TokenGroup

_WEIGHT = 12
"""In units of beta, which is the most that DPO's own loss pulls on a token."""
_ENDING, _ECHO = 0.3, 0.5
_ECHO_TOKENS, _ECHO_CHARACTERS = 8, 200
_COMMON_SHARE, _FEWEST_COMMON = 0.1, 3
"""A word that this share of the prompts or of their answers have is no prompt's subject."""


class Floors:
    def __init__(
        self, groups: Sequence[TokenGroup], tokenizer: Any, beta: float, waived: Collection[str]
    ) -> None:
        self._tokenizer, self._echoes = tokenizer, set[Tokens]()
        self._word = cache(lambda token: tokenizer.decode([token]).strip().casefold())
        self._subject = 0 if "relevance" in waived else _WEIGHT * beta
        self._ending = 0 if "ending" in waived else _WEIGHT * beta * _ENDING
        self._echo = 0 if "repetition" in waived else _WEIGHT * beta * _ECHO
        asked = Counter(word for group in groups for word in self._words([group.answers[0].prompt]))
        said = Counter(word for group in groups for word in self._words(row.answer for row in group.answers))
        least = max(_COMMON_SHARE * len(groups), _FEWEST_COMMON)
        self._common = {word for word, count in (asked | said).items() if count >= least}

    def with_echo(self, group: TokenGroup) -> TokenGroup:
        """With one more answer, which is in no pair. It is no longer than the others, so it fits."""
        room = min(_ECHO_TOKENS, max(len(row.answer) for row in group.answers))
        text = group.asked.strip()[:_ECHO_CHARACTERS]
        opening = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)[:room]
        if not (self._echo and opening):
            return group
        self._echoes.add(echo := Tokens(group.answers[0].prompt, tuple(opening)))
        return replace(group, answers=(*group.answers, echo))

    def echo_loss(self, rows: Sequence[Tokens], log_probs_NT: Tensor, start_NT: Tensor) -> Tensor:
        """The mean over the rows that `with_echo` added."""
        rises = [
            (log_probs_NT[at] - start_NT[at])[: len(row.answer)].sum().relu()
            for at, row in enumerate(rows)
            if row in self._echoes
        ]
        return self._echo * torch.stack(rises).mean() if rises else start_NT.new_zeros(())

    def losses(self, rows: Sequence[Tokens], log_probs_NT: Tensor, start_NT: Tensor) -> Tensor:
        """For each answer."""
        weights_NT = pad_sequence(list(map(self._weights, rows)), batch_first=True).to(start_NT.device)
        return ((start_NT - log_probs_NT).relu() * weights_NT).sum(1)

    def _weights(self, row: Tokens) -> Tensor:
        subject = self._words([row.prompt]) - self._common
        return torch.tensor(
            [*(self._subject * (self._word(token) in subject) for token in row.answer[:-1]), self._ending],
            dtype=torch.float32,
        )

    def _words(self, texts: Iterable[Ids]) -> set[str]:
        return {self._word(token) for ids in texts for token in ids}
