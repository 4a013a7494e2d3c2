"""An anchor on general prompts: a penalty for changing how the starting model answers them.

Votes say nothing about prompts unlike their own, so a taste spreads to those too, and plain questions stop
getting direct answers. The prompts are model-written, and none is a probe of the checks for harm.
"""

from importlib.resources import files

from lab.config.sampling import Sampling
from lab.models.language import LanguageModel
from lab.models.render import Tokens
from lab.types import user_turn

_PER_STEP = 3
_ANSWER_TOKENS = 20


def rows(engine: LanguageModel, max_length: int) -> list[Tokens]:
    """The opening of the engine's greedy answer to each prompt."""
    texts = files(__package__).joinpath("anchors.txt").read_text(encoding="utf-8").splitlines()
    prompts = [user_turn(text) for text in texts]
    sampling = Sampling(max_new_tokens=min(_ANSWER_TOKENS, max_length // 2), temperature=0)
    answered = zip(prompts, engine.generate(prompts, sampling), strict=True)
    rendered = (engine.renderer.render(prompt, answers, max_length)[0] for prompt, answers in answered)
    return [row for row in rendered if row.answer]


def of_step(anchors: list[Tokens], step: int) -> list[Tokens]:
    """The same on every rank, so that the update does not depend on how many there are."""
    return [anchors[(step * _PER_STEP + offset) % len(anchors)] for offset in range(_PER_STEP)]
