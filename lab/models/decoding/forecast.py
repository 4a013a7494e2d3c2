"""How many tokens a batch of answers will come to, so that progress can move with tokens."""

import math
from collections.abc import Sequence


class TokenForecast:
    """It takes an answer to be as likely to end at any token as answers have been so far."""

    def __init__(self, answers: int, limit: int) -> None:
        self._limit, self._unfinished = limit, answers
        self._ended = self._finished_tokens = 0

    def finish(self, tokens: int) -> None:
        self._unfinished -= 1
        self._ended += tokens < self._limit
        self._finished_tokens += tokens

    def counts(self, running: Sequence[int]) -> tuple[int, int]:
        """The tokens so far and in all, given the lengths of the answers under way."""
        done = self._finished_tokens + sum(running)
        hazard = self._ended / max(done, 1)

        def expected(room: int) -> float:
            return -math.expm1(-hazard * room) / hazard if hazard else room

        waiting = (self._unfinished - len(running)) * expected(self._limit)
        return done, done + math.ceil(waiting + sum(expected(self._limit - length) for length in running))
