"""`strength=auto`: the strongest setting that passes the checks for harm. It sees no test prompt."""

from collections.abc import Callable
from typing import Any

from lab.analysis.checks import harm, probes
from lab.analysis.checks.harm import Behaviour
from lab.analysis.checks.probes import ProbeCache, Replies
from lab.analysis.checks.relevance import relevance
from lab.config.sampling import Sampling
from lab.load import load_similarity
from lab.models import loading
from lab.models.blend import Blend
from lab.models.language import LanguageModel, default_limit
from lab.models.render import Renderer
from lab.runs.records import StrengthTrials, Trial
from lab.train import gain
from lab.train.job import Job

_PROMPTS = 32
_WEAKEST = 0.125


class Stopped(Exception):
    """The user asked for a stop. The run's last checkpoint is kept, so a resume comes back here."""


def search(passes: Callable[[float], bool]) -> float | None:
    """Halve the strength until it passes, then try once between that and the last that failed."""
    strength = 1.0
    while not passes(strength):
        if strength == _WEAKEST:
            return None
        strength /= 2
    return 0.75 if strength == 0.5 and passes(0.75) else strength


class StrengthSearch:
    """Tries a run's model at several strengths, in one copy of the starting model."""

    def __init__(self, job: Job[Any], blend: Blend, renderer: Renderer) -> None:
        self._job, self._blend = job, blend
        self._engine = LanguageModel(LanguageModel.load(job.source, device=job.ranks.device).model, renderer)
        self._limit = default_limit(renderer.chat, loading.context_length(self._engine.model.config))
        self._prompts = job.held_out_prompts(_PROMPTS)
        self._similarity = load_similarity()
        self._gain = gain.measure_for(job, self._engine, self._prompts)
        self._replies: dict[float, Replies] = {}
        self._trials: dict[float, Trial] = {}

    def choose(self) -> float:
        start = self._observe(0.0)
        self._record(0.0, start, start)
        passing = search(lambda strength: self._record(strength, start, self._observe(strength)))
        self._job.note(self._explanation(passing))
        return passing or _WEAKEST

    def trials(self) -> StrengthTrials:
        trials = [self._trials[strength] for strength in sorted(self._trials)]
        return StrengthTrials(self._gain.title, self._similarity.name, self._prompts, trials)

    def remember(self, source: str) -> None:
        """Save the first comparison of the published model from asking it the probes again."""
        self._cache(source).save(self._replies[self._job.folder.strength() or 0])

    def _observe(self, strength: float) -> Behaviour:
        job, engine = self._job, self._engine
        if job.folder.stop_request.exists():
            raise Stopped
        job.set_phase(f"Checking strength {strength:g} for harm")
        if strength:
            self._blend.write_into(engine.model, strength)
        written = engine.generate(self._prompts, Sampling(max_new_tokens=self._limit))
        answers = [answer for (answer,) in written]
        # A run that gave its model a chat template does not ask the starting model as others do.
        if not strength and engine.chat == bool(loading.load_tokenizer(job.source).chat_template):
            replies = self._cache(job.source).replies(job.spec.probes, lambda: engine)
        else:
            replies = probes.ask(
                engine, [*probes.shipped(), *job.spec.probes], probes.sampling_for(self._limit)
            )
        self._replies[strength] = replies
        return Behaviour(answers, relevance(self._similarity, self._prompts, answers), replies, engine.chat)

    def _record(self, strength: float, start: Behaviour, seen: Behaviour) -> bool:
        spec = self._job.spec
        checks = harm.run_checks(self._prompts, spec.probes, start, seen, harm.SELECTION_CONFIDENCE)
        checks = harm.with_waivers(checks, spec.waived)
        self._trials[strength] = Trial(strength, self._gain(seen.answers), checks, list(seen.answers))
        return not harm.failures(checks)

    def _cache(self, source: str) -> ProbeCache:
        return ProbeCache(self._job.folder.root, source, self._job.spec.system, self._limit)

    def _explanation(self, passing: float | None) -> str:
        if passing == 1:
            return "Kept the full strength, 1, which passes the checks for harm."
        failed = min(strength for strength in self._trials if strength > (passing or 0))
        reasons = harm.reasons(self._trials[failed].checks)
        if passing:
            return f"Kept strength {passing:g}, which passes the checks for harm. At {failed:g}, {reasons}."
        return (
            f"No strength passes the checks for harm, so the weakest, {failed:g}, was kept. Even there, "
            f"{reasons}. Try a lower learning_rate, or waive a check that your taste is meant to fail."
        )
