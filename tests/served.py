"""Counts the prompts on which a real runtime does what the lab does, for tests and benchmarks."""

from typing import NamedTuple

from lab.config.sampling import Sampling
from lab.inference.engine import TokenRequest
from lab.models.language import LanguageModel
from lab.types import user_turn

FIRST = 12
FORMATS = {"hf": {}, "f16": {"format": "gguf"}, "q8_0": {"format": "gguf", "quantize": "q8_0"}}
_LIMIT = 256


class Expected(NamedTuple):
    prompt: str
    ids: list[int]
    start: list[int]
    """The first tokens of the lab's greedy answer."""
    start_text: str
    ends: bool


class Counts(NamedTuple):
    prompts: int
    stopped: int
    same_start: int


def expected(run, prompts):
    engine = LanguageModel.load(str(run._folder.model))
    read, decode = [engine.renderer.prompt_ids(user_turn(p)) for p in prompts], engine.renderer.answer_of
    greedy = Sampling(max_new_tokens=_LIMIT, temperature=0)
    answers = engine.sample([TokenRequest(ids, "") for ids in read], greedy)
    return [
        Expected(prompt, list(ids), answer[:FIRST], decode(answer[:FIRST]).text, decode(answer).ended)
        for prompt, ids, answer in zip(prompts, read, answers, strict=True)
    ]


def by_llama_server(server, cases):
    def trial(case):
        turns = user_turn(case.prompt)
        text = server.post("/apply-template", messages=turns)["prompt"]
        read = server.post("/tokenize", content=text, add_special=True)["tokens"]
        greedy = {"temperature": 0, "max_tokens": _LIMIT, "logprobs": True, "top_logprobs": 1}
        reply = server.post("/v1/chat/completions", messages=turns, **greedy)
        (choice,) = reply["choices"]
        return (
            read == case.ids and reply["usage"]["prompt_tokens"] == len(case.ids),
            choice["finish_reason"] == "stop",
            [token["id"] for token in choice["logprobs"]["content"][:FIRST]] == case.start,
        )

    return _counts(map(trial, cases))


def by_ollama(ollama, model, cases):
    def trial(case):
        greedy = {"temperature": 0, "num_predict": _LIMIT}
        reply = ollama.post("/api/generate", model=model, prompt=case.prompt, options=greedy)
        # `context` is the prompt and the answer as tokens, less any BOS that Ollama added, which it counts.
        read = case.ids[:1] * (reply["context"][:1] != case.ids[:1]) + reply["context"]
        return (
            read[: len(case.ids)] == case.ids and reply["prompt_eval_count"] == len(case.ids),
            reply["done_reason"] == "stop",
            reply["response"].startswith(case.start_text),
        )

    return _counts(map(trial, cases))


def _counts(trials):
    return Counts(*map(sum, zip(*trials, strict=True)))
