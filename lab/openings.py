"""Which prompts belong to one conversation with tools.

Such a conversation gives a prompt at each assistant turn, and the later prompts hold the answers to the
earlier ones. It is known by its first user turn. Where conversations begin alike and then part, as after
"Hello", what they share is an opening, and each is known by the user turn that follows it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from lab.tools import uses_tools
from lab.types import Conversation, Questions, question_keys


def shared_openings(asked: Iterable[Questions]) -> set[str]:
    """The keys up to the last place where prompts that began alike go on to different user turns."""
    following, distinct = defaultdict(set), set(asked)
    for keys in distinct:
        for key, after in pairwise(keys):
            following[key].add(after)
    parting = {key for key, after in following.items() if len(after) > 1}
    return {one for keys in distinct for at, key in enumerate(keys, 1) if key in parting for one in keys[:at]}


def conversation_key(keys: Questions, shared: Collection[str]) -> str:
    """It is in `shared` only for a prompt that is all opening."""
    return next((key for key in keys if key not in shared), keys[-1])


def conversation_numbers(prompts: Sequence[Conversation]) -> list[int]:
    """For each prompt, the index of the first in its conversation. Any other prompt stands alone."""
    if not any(map(uses_tools, prompts)):
        return list(range(len(prompts)))
    asked = list(map(question_keys, prompts))
    shared = shared_openings(asked)
    keys = [conversation_key(one, shared) for one in asked]
    with_tools = {key for key, prompt in zip(keys, prompts, strict=True) if uses_tools(prompt)}
    first: dict[str, int] = {}
    return [first.setdefault(key, at) if key in with_tools else at for at, key in enumerate(keys)]
