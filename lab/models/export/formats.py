"""Writes and checks a model's files in the format that was asked for."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from lab.config.export import Dtype, Quantization
from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.models import adapter, loading
from lab.models.export import folder, llama_cpp, modelfile, reload, support
from lab.models.export.prompts import Prompts
from lab.models.export.written import Written
from lab.runs.identity import split_share
from lab.types import Progress

_RELOADED = "Reloaded, it gives the same outputs."
_NEEDS_EXTRA = "the gguf package: pip install gguf"
_NO_MODELFILE = "There is no Modelfile for Ollama."
_LEAST_CONTEXT = 8192


@dataclass(frozen=True)
class LanguageModelExport:
    """A model's folder, with the prompts and the sampling that it is to be served with."""

    source: Path
    name: str
    prompts: Prompts
    sampling: Sampling
    progress: Progress
    longest_prompt: int = 0
    """In tokens, among those that it was trained and judged on."""

    def write_folder(self, target: Path, dtype: Dtype) -> Written:
        folder.copy_model(self.source, target, dtype, self.progress)
        self._add_tokenizer_and_check(target, dtype, None)
        return Written(_reloaded(dtype), self._prepare_for_ollama(target))

    def write_adapter(self, target: Path, stored: Path, base: str, scale: float) -> Written:
        folder.copy_adapter(split_share(str(self.source))[0], stored, base, target)
        if scale != 1:
            adapter.scale(target, scale)
        self._add_tokenizer_and_check(target, "float32", base)
        return Written(_RELOADED)

    def write_gguf(self, target: Path, quantization: Quantization) -> Written:
        if obstacle := self._gguf_obstacle():
            raise LabError(
                f"{self.name} cannot be saved as GGUF here: {obstacle}. Save it as a Hugging Face folder, "
                "and give that to llama.cpp's own converter: "
                f"python convert_hf_to_gguf.py DIR --outfile DIR/model.gguf --outtype {quantization}"
            )
        if not find_spec("gguf"):
            raise LabError(f"Saving as GGUF needs {_NEEDS_EXTRA}")
        self._convert(file := target / "model.gguf", quantization)
        notes = self._write_modelfile(target, f"./{file.name}")
        if not llama_cpp.is_installed():
            return Written("The file was not checked, since llama-server is not on the PATH.", notes)
        found = llama_cpp.check(self.source, file, quantization, self.prompts, self.progress)
        sentence = (
            f"In llama.cpp it gives the lab's prompt tokens, and the lab's likeliest next token at "
            f"{found.same} of {found.steps} steps."
        )
        return Written(sentence, notes)

    def _add_tokenizer_and_check(self, target: Path, dtype: Dtype, base: str | None) -> None:
        folder.write_sampling(target, self.sampling)
        folder.write_tokenizer(self.prompts.tokenizer, target, self.prompts.default_template())
        self.progress("Checking the copy in transformers", 0, 0)
        reload.check_language_model(self.source, self.prompts, target, dtype, base)

    def _prepare_for_ollama(self, target: Path) -> list[str]:
        """It gets the folder itself, unless it would import that wrongly and the lab can do better."""
        prompts, doubt = self.prompts, "Ollama's own import may refuse or misread this model"
        # From 0.30, Ollama may prefer the model's own template to the Modelfile's, and turn reasoning on.
        same_prompts = prompts.default_template() == prompts.fixed_template()
        if same_prompts and support.ollama_imports(loading.load_config(str(self.source)), prompts.tokenizer):
            return self._write_modelfile(target, ".")
        if self._gguf_obstacle():
            unchecked = f"{doubt}, and the lab cannot convert it. Check its answers there."
            notes = self._write_modelfile(target, ".")
            return [*notes, unchecked] if (target / "Modelfile").exists() else notes
        if not find_spec("gguf"):
            return [f"{_NO_MODELFILE} {doubt}, so save it again with {_NEEDS_EXTRA}"]
        self._convert(file := target / "ollama.gguf", "f16")
        notes = self._check_for_ollama(file) or self._write_modelfile(target, f"./{file.name}")
        if not (target / "Modelfile").exists():
            file.unlink()
            return notes
        return [*notes, f"{doubt}, so the Modelfile uses {file.name}. Nothing else needs that file."]

    def _check_for_ollama(self, file: Path) -> list[str]:
        try:
            if llama_cpp.is_installed():
                llama_cpp.check(self.source, file, "f16", self.prompts, self.progress)
        except LabError:
            return [f"{_NO_MODELFILE} It needs a GGUF file, which failed its check. Save as GGUF to see why."]
        return []

    def _write_modelfile(self, target: Path, weights: str) -> list[str]:
        """Or say why there is none. One that would give other prompts than the lab's is not written."""
        try:
            text, lacks = modelfile.modelfile(weights, self.prompts, self.sampling, self._context())
        except LabError as error:
            return [f"{_NO_MODELFILE} {error}"]
        (target / "Modelfile").write_text(text, encoding="utf-8", newline="\n")
        return lacks

    def _context(self) -> int:
        """Room for twice the longest prompt. A KV cache for the model's whole context may not fit."""
        wanted = max(_LEAST_CONTEXT, 2 * self.longest_prompt + self.sampling.max_new_tokens)
        return min(wanted, loading.context_length(loading.load_config(str(self.source))))

    def _gguf_obstacle(self) -> str | None:
        return support.gguf_obstacle(loading.load_config(str(self.source)), self.prompts.tokenizer)

    def _convert(self, file: Path, quantization: Quantization) -> None:
        from lab.models.export import gguf_file

        gguf_file.write(
            self.source, file, self.name, quantization, self.prompts, self.sampling, self.progress
        )


def write_reward_model(source: Path, target: Path, dtype: Dtype, progress: Progress) -> Written:
    folder.copy_model(source, target, dtype, progress)
    tokenizer = loading.load_tokenizer(str(source))
    folder.write_tokenizer(tokenizer, target, tokenizer.chat_template and tokenizer.get_chat_template())
    progress("Checking the copy in transformers", 0, 0)
    reload.check_scorer(source, target, dtype)
    return Written(_reloaded(dtype))


def _reloaded(dtype: Dtype) -> str:
    return _RELOADED if dtype == "float32" else f"Reloaded, it differs only by the rounding to {dtype}."
