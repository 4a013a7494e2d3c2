"""What a search will try, on which prompts, and what that will cost."""

import math
from dataclasses import dataclass
from statistics import fmean

from lab.config.sampling import Sampling
from lab.errors import LabError, Remedy
from lab.inference.prompted import example_turns
from lab.inference.references import ModelRef
from lab.progress import counted
from lab.scoring.criteria import Criteria
from lab.store import datasets, rounds
from lab.store.database import Database
from lab.types import Prompt, as_text
from lab.workflows.prompt.candidates import Candidate, candidates
from lab.workflows.round.candidates import validation_prompts

_HEAT_PROMPTS = 8
_SEMIFINALISTS, _FINALISTS = 6, 3
_FINAL_ANSWERS = 32
_MOST_PER_PROMPT = 4
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Heat:
    """The best candidates so far each answer these prompts `n` times."""

    candidates: int
    prompts: list[Prompt]
    n: int
    sampling: Sampling

    @property
    def answers(self) -> int:
        return self.candidates * len(self.prompts) * self.n


@dataclass(frozen=True)
class Cost:
    candidates: int
    answers: int
    calls: int
    """At most, to the model's endpoint."""
    tokens: int
    """About how many the model reads, at most."""
    sentence: str


@dataclass(frozen=True)
class Search:
    """Successive halving (Karnin et al. 2013): each heat gives more answers to fewer candidates."""

    model: ModelRef
    candidates: list[Candidate]
    heats: list[Heat]
    criteria: Criteria

    @property
    def cost(self) -> Cost:
        answers, tokens = sum(heat.answers for heat in self.heats), sum(map(self._tokens, self.heats))
        limit = answers * self.heats[0].sampling.max_new_tokens
        said = f"Trying {counted(len(self.candidates), 'prompt')} takes up to {counted(answers, 'answer')}"
        if self.model.endpoint:
            said += (
                f", each a call to {self.model.name}. In all, it reads up to about {tokens:,} tokens, and "
                f"writes at most {limit:,}."
            )
        else:
            said += f" from {self.model.name}, on this machine."
        if questions := sum(bool(one.ask) for one in self.criteria.records):
            said += f" The helper is asked up to {counted(questions * answers, 'question')}."
        return Cost(len(self.candidates), answers, answers if self.model.endpoint else 0, tokens, said)

    def _tokens(self, heat: Heat) -> int:
        lengths = sorted(
            len(one.system) + len(as_text(example_turns(one.examples))) for one in self.candidates
        )
        replaced = self.candidates[0].replaces
        asked = fmean(len(as_text(prompt.messages).replace(replaced, "", 1)) for prompt in heat.prompts)
        characters = heat.answers * (fmean(lengths[-heat.candidates :]) + asked)
        return 100 * math.ceil(characters / _CHARACTERS_PER_TOKEN / 100)


def search_of(
    db: Database,
    dataset: datasets.Settings,
    model: ModelRef,
    system: str,
    criteria: Criteria,
    sampling: Sampling,
) -> Search:
    """It asks no model. The validation prompts are the rounds' own."""
    earlier = [one.validation for one in rounds.every(db, dataset.id)]
    held_out = validation_prompts(db, dataset, earlier[-1] if earlier else [])
    if not held_out:
        raise LabError(
            f"{dataset.name} has too few train prompts to try a prompt on. It needs at least 4.",
            Remedy("Add some", "import", f"FILE --dataset {dataset.name}"),
        )
    listed = candidates(db, dataset, model, system, criteria, held_out)
    if len(listed) < 2:
        raise LabError(
            f"{dataset.name} has nothing new to make a prompt from: no guidelines, criteria, edits or votes.",
            Remedy("Say what you want", "configure", f"{dataset.name} --guidelines TEXT"),
        )
    prompts = [datasets.prompt(db, prompt_id) for prompt_id in held_out]
    semifinal = prompts[_HEAT_PROMPTS : 2 * _HEAT_PROMPTS]
    if sampling.temperature:
        final, n = prompts, min(math.ceil(_FINAL_ANSWERS / len(prompts)), _MOST_PER_PROMPT)
    else:  # Asking again would give the same answers.
        final, n = prompts[2 * _HEAT_PROMPTS :], 1
    heats = [
        Heat(len(listed), prompts[:_HEAT_PROMPTS], 1, sampling),
        Heat(min(_SEMIFINALISTS, len(listed)), semifinal, 1, sampling),
        Heat(min(_FINALISTS, len(listed)), final, n, sampling.model_copy(update={"seed": sampling.seed + 1})),
    ]
    return Search(model, listed, [heat for heat in heats if heat.prompts], criteria)
