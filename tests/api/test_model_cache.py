"""The rating app's loaded models give way to runs."""

import weakref

import pytest

from lab import LabError
from lab.api.services.model_cache import ModelCache
from lab.runs import devices
from rate_app import wait_until
from recorded_runs import make_run


def test_a_model_stays_loaded_until_a_run_needs_its_device(ws, tiny_model):
    cache = ModelCache(ws)
    loaded = weakref.ref(cache.engine(tiny_model))
    assert cache.engine(tiny_model) is loaded()
    make_run(ws.path, "needy", status="running").update(devices=["cpu"])
    wait_until(lambda: loaded() is None)


def test_nothing_is_loaded_onto_an_accelerator_that_a_run_holds(ws, monkeypatch):
    monkeypatch.setattr(devices, "available", lambda: [devices.Device("cuda:0", "A GPU", 24)])
    run = make_run(ws.path, "needy", status="running")
    run.update(devices=["cuda:1"])
    assert ModelCache(ws).scorer("shorter").name == "shorter"
    run.update(devices=["cuda:0"])
    with pytest.raises(LabError, match="A run is using cuda:0"):
        ModelCache(ws).scorer("shorter")
