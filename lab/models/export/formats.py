"""Writes and checks a model's files in the format that was asked for."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from lab.config.export import Dtype, Quantization
from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.models import blend, loading
from lab.models.export import folder, llama_cpp, modelfile, reload, support
from lab.models.export.prompts import Prompts
from lab.types import Progress

_RELOADED = "Reloaded, it gives the same outputs."
_NEEDS_EXTRA = "the gguf package: pip install gguf"


@dataclass(frozen=True)
class Written:
    check: str
    """A sentence on what the check of the files found."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LanguageModelExport:
    """A model's folder, with the prompts and the sampling that it is to be served with."""

    source: Path
    name: str
    prompts: Prompts
    sampling: Sampling
    progress: Progress

    def write_folder(self, target: Path, dtype: Dtype) -> Written:
        folder.copy_model(self.source, target, dtype, self.progress)
        self._add_tokenizer_and_check(target, dtype, None)
        weights, notes = self._weights_for_ollama(target)
        return Written(_reloaded(dtype), [*notes, *self._write_modelfile(target, weights)])

    def write_adapter(self, target: Path, adapter: Path, base: str, scale: float) -> Written:
        folder.copy_adapter(self.source, adapter, base, target)
        if scale != 1:
            blend.scale_adapter(target, scale)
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
        folder.write_tokenizer(self.prompts.tokenizer, target, self.prompts.default_template())
        self.progress("Checking the copy in transformers", 0, 0)
        reload.check_language_model(self.source, self.prompts, target, dtype, base)

    def _weights_for_ollama(self, target: Path) -> tuple[str, list[str]]:
        """The folder itself, unless Ollama would import it wrongly and the lab can do better."""
        if support.ollama_imports(loading.load_config(str(self.source)), self.prompts.tokenizer):
            return ".", []
        doubt = "Ollama's own import may refuse or misread this model"
        if self._gguf_obstacle():
            return ".", [f"{doubt}, and the lab cannot convert it. Check its answers there."]
        if not find_spec("gguf"):
            return ".", [
                f"{doubt}. To give it a file that it reads correctly, save again with {_NEEDS_EXTRA}"
            ]
        self._convert(file := target / "ollama.gguf", "f16")
        return f"./{file.name}", [
            f"{doubt}, so the Modelfile uses {file.name}. Nothing else needs that file."
        ]

    def _write_modelfile(self, target: Path, weights: str) -> list[str]:
        try:
            text = modelfile.modelfile(weights, self.prompts, self.sampling)
            faithful = modelfile.follows_template(self.prompts)
        except LabError as error:
            return [f"There is no Modelfile for Ollama. {error}"]
        (target / "Modelfile").write_text(text, encoding="utf-8", newline="\n")
        return (
            []
            if faithful
            else ["The Modelfile's template is the model's own only for a conversation's first turn."]
        )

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
