"""A decoding step as a CUDA graph. Launched one by one, its thousand small kernels would leave a GPU idle."""

from collections.abc import Callable
from threading import Lock

import torch
from torch import Tensor

_CAPTURING = Lock()
"""torch captures every graph on one stream."""


class CapturedStep:
    """`step` must give the same result when it is repeated, and keep to the shapes of its first call."""

    def __init__(self, step: Callable[[Tensor], Tensor], inputs: Tensor) -> None:
        self._inputs, self._graph = inputs, torch.cuda.CUDAGraph()
        step(inputs)  # Libraries set themselves up at their first call, which a capture does not allow.
        with _CAPTURING, torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._outputs = step(inputs)

    def __call__(self, inputs: Tensor) -> Tensor:
        """The next call overwrites the result."""
        self._inputs.copy_(inputs)
        self._graph.replay()
        return self._outputs
