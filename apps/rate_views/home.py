"""The Home tab: where a dataset stands, and a button for the next step. `static/home.js` shows it."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from pydantic import BaseModel, ConfigDict

from lab import LabError, RunFailed, Workspace
from lab.analysis.checks.harm import RULES
from lab.analysis.verdicts.outlook import advice
from lab.api.services.accounts import User
from lab.api.services.home import Choices, Home, recommended
from lab.api.services.model_cache import ModelCache
from lab.api.services.registry import Registry
from lab.api.services.settings import key_of
from lab.api.services.situation import NO_PROMPTS, Situation, Step
from lab.api.services.standing import Standing
from lab.config.round import MOST_VOTES
from lab.progress import Stopped
from lab.types import Progress, as_question
from rate_views.calls import Reply, dashboard_url, json_call
from rate_views.jobs import Job
from rate_views.widgets import drawn_by, macros, parts

_QUICK_SECONDS = 0.3
_OWN_REMEDIES = ("round", "resume", "stop", "wait")
"""Home's own buttons do these, so an error there does not send the admin elsewhere."""
_page, _forms = macros("home.html"), macros("home_forms.html")


class Upload(BaseModel):
    path: str
    """`ByRole` lets no other path through than an upload's."""


class Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = ""
    dataset: int | str = ""
    """The id of the one on screen, or the name of one to show."""
    typed: dict[str, Any] = {}
    asking: bool = False
    step: str = ""
    """The key of the one that was pressed, or "stop"."""
    upload: Upload | None = None


@dataclass
class Work:
    """A dataset's latest job. Every admin sees its progress, and only the one who started it, its result."""

    job: Job
    step: Step
    admin: str
    standing: Standing
    """As it was at the start."""
    led_to: str | None = None
    """What Home offered when it ended. The result is shown until that changes."""


class HomeTab:
    def __init__(self, workspace: Workspace, cache: ModelCache) -> None:
        self._workspace, self._cache, self._home = workspace, cache, Home(workspace)
        self._work: dict[int, Work] = {}
        self._locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
        drawn_by("home.mount")
        gr.api(json_call(self._answer, Asked), api_name="home", queue=False, concurrency_limit=None)

    def _answer(self, user: User, asked: Asked) -> Reply:
        admin = user.name or asked.name
        if asked.step == Step("sample").key:
            asked = Asked(dataset=self._home.try_sample())
        every = self._home.listed()
        dataset = next((one for one in every if asked.dataset in (one.id, one.name)), None)
        if asked.step and not dataset:
            raise LabError("That dataset has been deleted.")
        if not every:
            return {"parts": {"top": "", "next": _page.situation(NO_PROMPTS, None), "side": "", "more": ""}}
        dataset = dataset or every[0]
        with self._locks[dataset.id]:
            if asked.step:
                self._press(dataset.id, admin, asked)
                asked.asking = False
            work = self._work.get(dataset.id)
            shown = self._working(work) if work and work.job.running else self._idle(dataset.id, admin, asked)
        return {"id": dataset.id, "name": dataset.name, "key": key_of(dataset), **shown}

    def _read(self, dataset: int, admin: str, asked: Asked) -> tuple[Standing, Choices, Situation]:
        standing = Standing(self._workspace, dataset)
        chosen = Choices.model_validate(self._home.choices(standing).model_dump() | asked.typed)
        return standing, chosen, self._home.situation(standing, admin, chosen, asking=asked.asking)

    def _press(self, dataset: int, admin: str, asked: Asked) -> None:
        work = self._work.get(dataset)
        running = work.job if work and work.job.running else None
        if asked.step == "stop":
            return running.stop() if running else None
        standing, chosen, now = self._read(dataset, admin, asked)
        if running or not (step := next((one for one in now.steps if one.key == asked.step), None)):
            raise LabError("That step has been taken already. The page now shows what comes next.")
        if step.action == "goal":
            return self._home.set_goal(standing, chosen)
        work_on = partial(self._take, standing, now, step, chosen, asked.upload)
        job = Job(work_on, "Stopped. Nothing is lost, and you can carry on from here.")
        self._work[dataset] = Work(job, step, admin, standing)
        job.wait(_QUICK_SECONDS)

    def _take(
        self,
        standing: Standing,
        now: Situation,
        step: Step,
        chosen: Choices,
        upload: Upload | None,
        progress: Progress,
    ) -> str:
        if standing.today and step.action in ("answer", "prompt"):
            self._cache.give_way(standing.today)
        elif step.action not in ("learn", "train", "resume", "cancel"):  # A round's run waits its turn.
            self._cache.give_way()
        self._cache.clear()
        said = []
        try:
            if upload and step.action == "upload":
                with Path(upload.path).open("rb") as file:
                    said.append(self._home.add_test_prompts(standing, file, progress))
            said.append(self._home.take(standing, now, step, chosen, progress))
        except Stopped:
            self._home.stop_training(standing)
            raise
        except RunFailed:
            return ""  # The run keeps its error, and Home shows that.
        except LabError as error:
            if error.remedy and error.remedy.action in _OWN_REMEDIES:
                raise LabError(error.problem) from error
            raise
        if ahead := self._home.work_ahead(standing):
            self._cache.meanwhile(ahead)
            said.append("While you vote, the lab writes the answers that it will learn from.")
        return parts.notice("good", " ".join(said).strip()) if any(said) else ""

    def _working(self, work: Work) -> Reply:
        standing = work.standing
        shown = {
            "top": self._top(standing, work.step),
            "next": _page.working(work.step, standing),
            "job": work.job.html,
            "side": self._settings(standing),
            "more": "",
        }
        return {"parts": shown, "working": True, "rounds": len(standing.rounds)}

    def _idle(self, dataset: int, admin: str, asked: Asked) -> Reply:
        standing, _, now = self._read(dataset, admin, asked)
        shown = {"top": self._top(standing, next(iter(now.steps), None), now), "side": "", "more": ""}
        if now.state == "goal":
            today, models = (
                self._home.choices(standing).today,
                Registry(self._workspace).models(endpoints=True),
            )
            shown["next"] = _forms.goal(standing, today, models, advice)
        else:
            shown["next"] = _page.situation(now, standing, advice, recommended())
        if standing.has_begun and now.state not in ("goal", "no prompts"):
            blind = now.state in ("needs votes", "needs arena votes")
            pairs = [] if blind else standing.samples()
            samples = [(as_question(pair.prompt.messages), pair.second, pair.first) for pair in pairs]
            shown["side"] = self._settings(standing)
            shown["more"] = _page.results(now, standing, samples, RULES, dashboard_url())
        return {"parts": shown | {"job": self._result(dataset, admin, now)}, "rounds": len(standing.rounds)}

    def _result(self, dataset: int, admin: str, now: Situation) -> str:
        if not (work := self._work.get(dataset)) or work.admin != admin:
            return ""
        offered = " ".join([now.state, *(step.key for step in now.steps[:1])])
        work.led_to = work.led_to or offered
        return work.job.html if work.led_to == offered else ""

    def _top(self, standing: Standing, step: Step | None, now: Situation | None = None) -> str:
        return _page.top(standing, self._home.listed(), self._home.is_sample, step, now and now.verdict)

    def _settings(self, standing: Standing) -> str:
        names = Registry(self._workspace)
        offered = names.models(), names.models(endpoints=True), names.scorers()
        return _forms.settings(standing, self._home.choices(standing), recommended(), *offered, MOST_VOTES)
