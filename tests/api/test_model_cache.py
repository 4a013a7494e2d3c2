"""The rating app's loaded models give way to runs."""

import shutil
import weakref
from types import SimpleNamespace

import psutil
import pytest

import tiny
from lab import LabError, kept
from lab.api.services.model_cache import ModelCache
from lab.inference.references import local
from lab.progress import report
from lab.runs import devices
from lab.types import no_progress
from rate_app import wait_until
from recorded_runs import make_run


def test_a_model_stays_loaded_until_a_run_needs_its_device(ws, tiny_model):
    cache, model = ModelCache(ws), local(ws.path, tiny_model)
    loaded = weakref.ref(cache.engine(model).bare)
    assert cache.engine(model).bare is loaded()
    make_run(ws.path, "needy", status="running").update(devices=["cpu"])
    wait_until(lambda: loaded() is None)


@pytest.mark.parametrize("wanted_by", ["a chat", "a job"])
def test_work_that_nobody_waits_for_has_ended_before_other_work_gets_a_model(ws, tiny_model, wanted_by):
    def work():
        try:
            while True:
                seen.add("began")
                report("Working")
        finally:
            seen.add("ended")

    cache, seen = ModelCache(ws), set()
    cache.meanwhile(work)
    wait_until(lambda: seen == {"began"})
    cache.engine(local(ws.path, tiny_model)) if wanted_by == "a chat" else cache.alone(no_progress)
    assert seen == {"began", "ended"}


def test_weights_are_loaded_once_under_any_name_or_system_prompt_and_again_once_they_change(
    ws, tiny_model, tmp_path
):
    cache, copy = ModelCache(ws), shutil.copytree(tiny_model, tmp_path / "copy")
    loaded = cache.engine(local(ws.path, tiny_model)).bare
    ws.dataset("kind", create=True).configure(system="Be kind")
    assert cache.engine(local(ws.path, str(copy)), "kind").bare is loaded
    tiny.save_model(copy, "gpt2")
    assert cache.engine(local(ws.path, str(copy))).bare is not loaded


def test_only_the_two_models_used_last_stay_loaded(ws, tiny_model, tiny_gpt2, tmp_path):
    cache, third = ModelCache(ws), tiny.save_model(tmp_path, "qwen2")
    used = [tiny_model, tiny_gpt2, tiny_model, third]
    loaded = [weakref.ref(cache.engine(local(ws.path, model)).bare) for model in used]
    assert [model() is not None for model in loaded] == [True, False, True, True]


@pytest.mark.parametrize("size", [None, 2])
def test_mapped_weights_do_not_count_as_room_for_another_model(monkeypatch, size):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=6e9, total=8e9))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=4.4e9, shared=3.4e9))
    cache, loaded = kept.Cache(size), []
    for name in ("trained", "start", "trained"):
        cache.get(name, lambda name=name: loaded.append(name) or name)
    assert loaded == ["trained", "start", "trained"]


def test_nothing_is_loaded_onto_an_accelerator_that_a_run_holds(ws, monkeypatch):
    monkeypatch.setattr(devices, "available", lambda: [devices.Device("cuda:0", "A GPU", 24)])
    run = make_run(ws.path, "needy", status="running")
    run.update(devices=["cuda:1"])
    assert ModelCache(ws).scorer("shorter").name == "shorter"
    run.update(devices=["cuda:0"])
    with pytest.raises(LabError, match="A run is using cuda:0"):
        ModelCache(ws).scorer("shorter")
