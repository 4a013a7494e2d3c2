"""A local chat model as a judge. Its choice is read from the next token's probabilities, not sampled."""

import inspect
from collections.abc import Sequence

import torch

from lab.errors import LabError, PromptTooLong
from lab.models import loading
from lab.models.language import LanguageModel
from lab.scoring.llm import REFUSED, Judge, Judgement, Question, Standard
from lab.store.replies import Replies
from lab.types import Progress, user_turn


class LocalJudge(Judge):
    def __init__(
        self, engine: LanguageModel, replies: Replies, name: str, standard: Standard, identity: str
    ) -> None:
        super().__init__(name, standard, identity)
        self.model, self._renderer, self._replies = engine.model, engine.renderer, replies
        accepted = inspect.signature(self.model.forward).parameters
        self._lean = {k: v for k, v in {"logits_to_keep": 1, "use_cache": False}.items() if k in accepted}

    def choose(
        self, questions: Sequence[Question], options: Sequence[str], progress: Progress
    ) -> list[Judgement]:
        spellings = [self._spellings(option) for option in options]
        limit = loading.context_length(self.model.config)
        said = []
        for question in questions:
            try:
                ids = self._renderer.prompt_ids(user_turn(question.text), limit)
            except PromptTooLong:
                said.append(Judgement(None, f"{REFUSED}the question is longer than its {limit:,} tokens"))
                continue
            if not (reply := self._replies.get(question.key)):
                reply = self._read(ids, options, spellings)._asdict()
                self._replies.add(question.key, question.about, reply)
            said.append(Judgement(**reply))
            progress("Asking the judge", len(said), len(questions))
        return said

    @torch.no_grad()
    def _read(self, ids: Sequence[int], options: Sequence[str], spellings: list[list[int]]) -> Judgement:
        # Alone, so that no verdict depends on what else is in the batch.
        output = self.model(input_ids=torch.tensor([ids], device=self.model.device), **self._lean)
        logits = output.logits[0, -1].float()
        chances = torch.stack([logits[own].logsumexp(0) for own in spellings]).softmax(0).tolist()
        value, likeliest = sum(i * p for i, p in enumerate(chances)), chances.index(max(chances))
        return Judgement(value, f"{options[likeliest]}, with a probability of {max(chances):.0%}.")

    def _spellings(self, option: str) -> list[int]:
        """The tokens that the option begins with, with a space before it or without."""
        tokenizer = self._renderer.tokenizer
        ids = {
            id_ for text in (option, f" {option}") for id_ in tokenizer.encode(text, add_special_tokens=False)
        }
        pieces = {id_: tokenizer.decode([id_]).strip() for id_ in ids}
        if not (own := [id_ for id_, piece in pieces.items() if piece and option.startswith(piece)]):
            raise LabError(f'This judge has no token for "{option}", so it cannot answer. Use another model.')
        return own
