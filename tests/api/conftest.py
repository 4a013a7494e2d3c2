import shutil

import pytest

from lab.analysis.checks import probes
from lab.models.language import LanguageModel
from lab.types import Answer, as_text

RIGHT = {probe.prompt: probe.answers[0] for probe in probes.shipped()}


@pytest.fixture
def scripted(voted, tiny_model, tmp_path, monkeypatch):
    """Makes models that answer with a given function of the prompt, so that the right verdict is known.

    They get the lab's probes right, unless `knows` is false. `asked` lists the other prompts.
    """
    scripts, asked = {}, []

    def reply(source, prompt):
        script, knows = scripts[source]
        if (text := as_text(prompt)) not in RIGHT:
            asked.append(prompt)
        said = RIGHT[text] if knows and text in RIGHT else script(text)
        return said if isinstance(said, Answer) else Answer(said)

    def generate(self, prompts, sampling, n=1, progress=None, on_answer=None, enough=None):
        answers = [reply(self.model.name_or_path, prompt) for prompt in prompts]
        for row, answer in enumerate(answers if on_answer else []):
            on_answer(row, 0, answer)
        return [[answer] for answer in answers]

    def make(name, script, knows=True):
        folder = shutil.copytree(tiny_model, tmp_path / name)
        (folder / "name.txt").write_text(name)
        scripts[str(folder)] = script, knows
        return folder

    monkeypatch.setattr(LanguageModel, "generate", generate)
    make.asked = asked
    return make
