import os
import sys

# Before any library reads them. Runs started by tests inherit them too.
os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
os.environ.pop("LAB_WORKSPACE", None)
if not os.environ.get("LAB_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import pytest

import lab
import tiny


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    """Learned positions and no chat template."""
    return tiny.save_model(tmp_path_factory.mktemp("gpt2"), "gpt2", chat=False)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def ws(tmp_path):
    workspace = lab.Workspace(tmp_path / "workspace")
    yield workspace
    for run in workspace.runs():
        if run._folder.recorded_state().supervisor:
            run.stop(now=True)


@pytest.fixture
def voted(ws):
    tiny.add_votes(ws)
    return ws


@pytest.fixture
def in_process(monkeypatch):
    """Runs train at once in the test's own process, which saves each the time to import TRL."""
    from lab import worker
    from lab.runs import control

    def launch(folder, devices):
        folder.stop_request.unlink(missing_ok=True)
        folder.update(status="queued", devices=devices, error=None, supervisor=None)
        worker.work(folder)

    monkeypatch.setattr(control, "launch", launch)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process, and give its exit code, standard output and standard error."""
    from lab.cli import main

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["lab", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code or 0, *capsys.readouterr())

    return run
