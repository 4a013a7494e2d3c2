"""Whole answers, in a batch and in a chat. `engine` is a peer's, in place of the lab's."""

import time
from collections.abc import Iterable
from typing import Any

from lab.config.sampling import Sampling
from lab.models import loading
from lab.models.language import LanguageModel
from lab.types import Answer, user_turn


def batch(model: str, prompts: list[str], n: int, engine: Any = None, **sampling: Any) -> dict[str, float]:
    engine, started = engine or LanguageModel.load(model), time.perf_counter()
    answers = engine.generate([user_turn(prompt) for prompt in prompts], Sampling(**sampling), n)
    return figures(model, started, (answer for own in answers for answer in own))


def chat(model: str, prompts: list[str], engine: Any = None, **sampling: Any) -> dict[str, float]:
    engine, started = engine or LanguageModel.load(model), time.perf_counter()
    answers = [list(engine.stream(user_turn(prompt), Sampling(**sampling)))[-1] for prompt in prompts]
    return figures(model, started, answers)


def figures(model: str, started: float, answers: Iterable[Answer]) -> dict[str, float]:
    """The sides draw other answers, so their speeds are compared per token."""
    seconds, tokenizer = time.perf_counter() - started, loading.load_tokenizer(model)
    tokens = sum(len(tokenizer.encode(a.text, add_special_tokens=False)) + a.ended for a in answers)
    return {"seconds": seconds, "tokens": tokens}
