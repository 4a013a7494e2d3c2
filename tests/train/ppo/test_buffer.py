import random

import pytest
import torch

from lab import Experience
from lab.train.ppo.buffer import ExperienceBuffer


def batch(scores, width=2):
    scores = torch.tensor(scores, dtype=torch.float)
    return Experience(*[scores[:, None].expand(-1, width)] * 10, scores)


def test_an_epoch_gives_every_rollout_once_in_a_new_order():
    buffer, rng = ExperienceBuffer(), random.Random(0)
    buffer.append(batch([1, 2, 3]))
    buffer.append(batch([4, 5], width=3))
    first, second = ([b.scores.tolist() for b in buffer.epoch(2, rng)] for _ in range(2))
    assert [len(scores) for scores in first] == [2, 2, 1] and first != second
    assert sorted(score for scores in first for score in scores) == [1, 2, 3, 4, 5]


def test_rollouts_of_different_widths_stay_whole_in_a_sample():
    buffer = ExperienceBuffer()
    buffer.append(batch([1]))
    buffer.append(batch([2], width=3))
    assert sorted(buffer.sample(2, random.Random(0)).values.tolist()) == [[1, 1, 0], [2, 2, 2]]


def test_the_limit_drops_the_oldest_with_a_warning():
    buffer = ExperienceBuffer(limit=3)
    buffer.append(batch([1, 2]))
    with pytest.warns(UserWarning, match="oldest 1 were dropped"):
        buffer.append(batch([3, 4]))
    assert len(buffer) == 3 and [buffer[index].scores.item() for index in (0, -1)] == [2, 4]
    buffer.clear()
    assert len(buffer) == 0


def test_offloaded_rollouts_wait_on_the_cpu_and_come_back_on_the_device():
    buffer = ExperienceBuffer("meta", offload=True)
    buffer.append(batch([1]))
    assert buffer._rollouts[0].values.device.type == "cpu" and buffer[0].values.device.type == "meta"
