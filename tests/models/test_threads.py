import torch

from lab.models import threads


def test_threads_give_way_to_busy_neighbours_and_come_back(monkeypatch):
    now, others, count = [0.0], [0.0], [4]
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(threads.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(threads, "_read", lambda: threads._Reading(now[0], 6, others[0]))
    monkeypatch.setattr(torch, "get_num_threads", lambda: count[0])
    monkeypatch.setattr(torch, "set_num_threads", lambda number: count.__setitem__(0, number))
    share = threads._Share()

    def after_a_second_beside(busy_cores):
        now[0] += 1
        others[0] += busy_cores
        share()
        return count[0]

    assert [after_a_second_beside(busy) for busy in (0, 2, 2.9, 6, 0.2)] == [4, 4, 3, 1, 4]
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert after_a_second_beside(6) == 4
