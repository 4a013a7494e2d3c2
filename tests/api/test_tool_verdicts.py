"""Endpoints that call tools, and the check on tools in a verdict."""

import json

import pytest

import tiny
from chat_server import completion, serving
from lab import LabError
from lab.analysis.checks import probes
from lab.config.sampling import Sampling
from lab.inference import references
from lab.load import engine_for
from lab.types import Answer, ToolCall, user_turn
from tool_talk import TOOLS, asking, call, calling, logged, result

RIGHT = {probe.prompt: probe.answers[0] for probe in probes.shipped()}


def reply(answer):
    return completion(answer.text or None, **{k: v for k, v in answer.message.items() if k != "content"})


def ask(ws, server, prompt, **sampling):
    engine = engine_for(ws._db, references.resolve(ws._db, server.model))
    return engine.generate([prompt], Sampling(**sampling))[0][0]


def test_an_endpoint_gets_tools_and_history_in_openais_shapes_and_gives_calls(ws):
    made = calling(call("buy", "id-7", n=2), ToolCall("find", "{not json"), reasoning="Hm")
    earlier = {"type": "function", "function": {"name": "find", "arguments": {"thing": "tea"}}}
    said = {"role": "assistant", "content": "", "tool_calls": [earlier], "reasoning_content": "Earlier"}
    with serving(lambda request: reply(made)) as server:
        off, on = (
            ask(ws, server, [*asking("Hi"), said, result("Found")], reasoning=on) for on in (False, True)
        )
    assert off == on == made and (off.reasoning, on.reasoning) == ("", "Hm") and on.calls[0].id == "id-7"
    first, sent, found = server.requests[0]["messages"]
    assert (
        server.requests[0]["tools"] == TOOLS
        and first == user_turn("Hi")[0]
        and "reasoning_content" not in sent
    )
    (sent_call,) = sent["tool_calls"]
    assert (
        sent_call["function"]["arguments"] == '{"thing": "tea"}' and found["tool_call_id"] == sent_call["id"]
    )


def test_an_endpoint_that_takes_no_tools_is_not_asked_again_without_them(ws):
    refusal = 400, json.dumps({"error": {"message": "this model does not support tools"}})
    with serving(lambda request: refusal) as server, pytest.raises(LabError, match="does not support tools"):
        ask(ws, server, asking("Hi"))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (500, "Failed to parse input at pos 9: <tool_call>{n"),
        (500, "error parsing tool call: raw='{n'"),
        (400, "tool_use_failed {n"),
    ],
)
def test_a_call_that_the_server_cannot_parse_is_a_broken_call_and_ends_no_job(ws, monkeypatch, status, error):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    with serving(lambda request: (status, json.dumps({"error": {"message": error}}))) as server:
        (broken,) = ask(ws, server, asking("Hi")).calls
    assert broken.name == "" and error in broken.arguments


def test_a_dataset_with_reasoning_gives_an_endpoint_room_and_scorers_only_the_answer(ws):
    data = ws.dataset("d", create=True)
    data.add_prompts(["Hi"], split="train")
    data.configure(reasoning=True)
    with serving(lambda request: completion(f"<think>A plan</think>Yes {request['seed']}")) as server:
        data.generate(server.model, 2)
    assert {request["max_tokens"] for request in server.requests} == {4096}
    seen = []
    data.judge(lambda prompts, completions: seen.extend(completions) or list(range(len(completions))))
    assert [text[:4] for text in seen] == ["Yes "] * 2


@pytest.fixture
def agent(ws):
    rows = [
        logged([*asking(text), calling(call("find", thing=text)).message, result("Found")], Answer(text))
        for text in tiny.PROMPTS[:30]
    ]
    tiny.add_rows(ws, "agent", rows, split="test")
    return "agent"


@pytest.mark.parametrize(
    ("first_turn", "fault"),
    [
        (calling(call("find", thing="other")), None),
        (Answer("It is warm and lovely"), "calls no tool"),
        (calling(call("search", thing="tea")), 'no tool "search"'),
        (calling(call("find", thing=7)), "do not fit its schema"),
        (calling(ToolCall("find", "{thing")), "not a JSON object"),
    ],
)
def test_a_kinder_model_ships_only_if_its_calls_are_sound(ws, agent, first_turn, fault):
    def respond(request):
        (question, *later), is_new = request["messages"], request["model"] == "new"
        if question["content"] in RIGHT:
            return completion(RIGHT[question["content"]])
        if not later:
            return reply(first_turn if is_new else calling(call("find", thing="tea")))
        return completion(f"{question['content']}: {'warm' if is_new else 'cold'}")

    with serving(respond) as server:
        models = [f"{server.address}?model={name}" for name in ("new", "old")]
        verdict = ws.compare(*models, dataset=agent, scorer=tiny.kindness)
    checks = {check.name: check for check in verdict._result.checked.checks}
    assert verdict.verdict == "better" and verdict.ship == ("no" if fault else "yes")
    assert [name for name, check in checks.items() if not check.passed] == (["tools"] if fault else [])
    assert (checks["tools"].prompts, checks["relevance"].prompts, checks["repetition"].before) == (30, 30, 0)
    assert all(fault in worst.after for worst in checks["tools"].worst)


def test_a_local_model_with_no_tools_is_refused_before_anything_is_asked(ws, agent, tiny_model):
    with serving() as server:
        with pytest.raises(LabError, match="add_tools=true"):
            ws.compare(server.model, tiny_model, dataset=agent, scorer="shorter")
        with pytest.raises(LabError, match="add_tools=true"):
            ws.dataset(agent).generate(tiny_model, 1, split="test")
    assert server.requests == []
