"""lab doctor."""

import getpass
import json
import os
import socket
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from lab.api.services import doctor
from lab.config.stages import STAGES
from lab.models.precision import Precision
from lab.runs import devices
from lab.store.database import Database
from lab.train import known_models, memory
from lab.workflows import checkup

BF16 = Precision(torch.bfloat16)


def assert_every_stage_passes(cli, device):
    code, out, _ = cli("doctor", "--json")
    report = json.loads(out)
    assert (code, report["problems"], report["device"], report["dtype"]) == (0, [], device, "bfloat16")
    assert [result["stage"] for result in report["stages"]] == list(STAGES)
    assert all(result["value"] != result["float32"] for result in report["stages"])
    assert report["versions"]["torch"] == torch.__version__
    return report


@pytest.mark.slow
def test_every_stage_passes_in_bf16_and_no_workspace_is_made(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("LAB_PRECISION", "bfloat16")
    monkeypatch.chdir(tmp_path)
    assert_every_stage_passes(cli, "cpu")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_stage_that_goes_wrong_in_bf16_fails(tmp_path, monkeypatch):
    checkup.make_base(db := Database(tmp_path))
    backward, in_bf16 = torch.Tensor.backward, (tmp_path / "runs" / "sft").exists
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: backward(1.2 * loss if in_bf16() else loss))
    assert "grad_norm is not float32's" in checkup._check(db, "sft", BF16)["problem"]


@pytest.mark.parametrize(
    ("gigabytes", "model"), [(0.1, None), (7, "Qwen2.5-1.5B"), (23, "Qwen3-8B"), (79, "Qwen3-32B")]
)
def test_the_largest_model_follows_free_memory(monkeypatch, gigabytes, model):
    monkeypatch.setattr(memory, "room", lambda ranks: gigabytes * 2**30)
    assert checkup.largest_model(torch.device("cuda"), BF16) == model


def test_each_known_shape_has_as_many_parameters_as_its_name_says():
    for name in known_models.SHAPES:
        with torch.device("meta"):
            count = AutoModelForCausalLM.from_config(known_models.config_of(name)).num_parameters()
        size = name.rpartition("-")[2]
        assert count == pytest.approx(float(size[:-1]) * {"M": 1e6, "B": 1e9}[size[-1]], rel=0.06)


def test_a_broken_install_and_an_unusable_gpu_are_reported_with_nothing_private(cli, monkeypatch, tmp_path):
    private = ["sk-0123456789", getpass.getuser(), socket.gethostname(), "10.1.2.3", f"{Path.home()}/lib.so"]
    (tmp_path / "torch.py").write_text(f"raise ImportError('no luck: {' '.join(private)}')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]]))
    monkeypatch.setenv("LAB_API_KEY", private[0])
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(devices, "_nvidia_smi", lambda *_: [["RTX 4090", "470.82"]])
    monkeypatch.setattr(devices, "_cards", list)
    monkeypatch.setattr(doctor.installed, "version", lambda _: "2.13.0+cpu")
    code, out, _ = cli("doctor")
    assert code == 1 and "ImportError: no luck: [key] [name] [name] [address] [path]\n" in out
    for said in ("Install a CUDA build of torch", "RTX 4090, driver 470.82", "C compiler: none"):
        assert said in out
