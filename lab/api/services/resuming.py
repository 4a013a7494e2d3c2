"""Resumes a run from a browser. If it is a round's, the round is seen through to its report."""

import subprocess
import sys
import threading

from lab.api.services import Service
from lab.runs import control, liveness
from lab.runs.folder import RunFolder, find
from lab.store import datasets, rounds


class Resuming(Service):
    def resume(self, name: str) -> None:
        self._workspace.run(name).resume()
        if (folder := find(self._root, name)).spec().round is not None:
            threading.Thread(target=self._finish_round, args=(folder,), daemon=True).start()

    def _finish_round(self, run: RunFolder) -> None:
        """In a process of its own, since the report may load a judge, and the dashboard loads no model."""
        control.wait_for_exit(run)
        if liveness.state(run).status != "finished":
            return
        for dataset in datasets.every(self._db):
            for one in rounds.every(self._db, dataset.id):
                if (one.id, one.run, one.state) == (run.spec().round, run.name, "training"):
                    # With --now, it never starts a new round.
                    command = ["round", "--now", "--workspace", str(self._root), "--", dataset.name]
                    subprocess.run([sys.executable, "-m", "lab", *command], stdout=subprocess.DEVNULL)
