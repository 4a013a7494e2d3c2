"""The lines of a Modelfile that need no tokenizer."""

from lab.config.sampling import Sampling
from lab.types import Conversation


def parameters(sampling: Sampling) -> list[str]:
    settings = {
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "num_predict": sampling.max_new_tokens,
        # The lab uses none of these three, and Ollama has defaults of its own.
        "top_k": 0,
        "min_p": 0,
        "repeat_penalty": 1,
    }
    return [f"PARAMETER {name} {value}" for name, value in settings.items()]


def conversation(messages: Conversation) -> list[str]:
    """Ollama puts these before those of each request. Check each with `can_quote` first."""
    return [
        f'{"SYSTEM" if turn["role"] == "system" else "MESSAGE " + turn["role"]} """{turn["content"]}"""'
        for turn in messages
    ]


def can_quote(text: str) -> bool:
    """The Modelfile has no escapes."""
    return '"""' not in text and all(c.isprintable() or c in "\n\t" for c in text)
