"""Each notebook runs whole at a tiny size, and is committed with the outputs of a real run."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import tiny
from recorded_runs import make_run

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
# Notebooks 1 to 3 have several runs, each of which would import TRL. The others start real processes.
IN_THE_KERNEL = """
from lab import worker
from lab.runs import control
control.launch = lambda folder, devices: worker.work(folder)
"""


@pytest.fixture
def says_you(tmp_path):
    """A random model that can chance on the first notebook's taste."""
    words = tiny.tokenizer()
    words.add_tokens([f" {word}{mark}" for word in ("you", "your") for mark in " .,!?;:"])
    source = tiny.save_model(tmp_path / "model", vocab_size=len(words))
    words.save_pretrained(source)
    return source


@pytest.fixture
def tiny_parameters(says_you, tiny_gpt2, tiny_encoder):
    return {
        "1": {"MODEL": says_you, "PROMPTS": 24, "ROUND": {"votes": 8, "max_steps": 2}},
        "2": {"EVERY_STAGE": {"max_steps": 2, "validation_share": 0.01, "samples": 1}},
        "3": {
            "MODEL": tiny_gpt2,
            "ENCODER": tiny_encoder,
            "TASTE": "shorter",
            "OPENINGS": 40,
            "TOKENS": 4,
            "ROLLOUTS": 32,
        },
        "4": {"MODEL": tiny_gpt2, "TRAINING": {"rollouts": 64, "max_completion_length": 4, "strength": 1}},
        "5": {"MODEL": tiny_gpt2, "STEPS": 5},
    }


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def has_plot(notebook):
    return any("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_to_its_plot(path, ws, tiny_parameters, monkeypatch):
    monkeypatch.setenv("LAB_WORKSPACE", str(ws.path))
    monkeypatch.delenv("MPLBACKEND", raising=False)  # Importing Streamlit, as other tests do, sets it.
    notebook = nbformat.read(path, as_version=4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    cell.source = "\n".join(f"{name} = {value!r}" for name, value in tiny_parameters[path.name[0]].items())
    cell.source += IN_THE_KERNEL if path.name[0] in "123" else ""
    NotebookClient(notebook, resources={"metadata": {"path": FOLDER}}).execute()
    assert has_plot(notebook)
    assert {run.status for run in ws.runs()} == {"finished"}
    if any("watch()" in cell.source for cell in notebook.cells):
        charts = [
            output.get("data", {}).get("application/vnd.plotly.v1+json") for output in outputs(notebook)
        ]
        assert any(chart and chart["data"] for chart in charts)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_is_committed_small_and_with_its_results(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert has_plot(notebook) and path.stat().st_size < 400_000


@pytest.mark.slow
def test_the_rating_app_opens_inline_and_an_interrupted_watch_leaves_the_run_going(ws, monkeypatch):
    monkeypatch.setenv("LAB_WORKSPACE", str(ws.path))
    make_run(ws.path, "going", status="running")
    source = """
import os, signal, threading, httpx, lab
ws = lab.Workspace()
assert httpx.get(ws.rate(), trust_env=False, timeout=120).status_code == 200
threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT)).start()
ws.run("going").watch()
ws._servers["rate"].stop()
"""
    notebook = NotebookClient(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])).execute()
    assert "<iframe" in str(outputs(notebook)) and "carries on" in str(outputs(notebook))
    assert ws.run("going").status == "running" and not ws.run("going")._folder.stop_request.exists()
