"""Tools, calls, results and reasoning: in from each format, and out as they came."""

import json
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_rows import HOURS, STOCK, SYSTEM, TOOLS, call, calling, conversation, logged, result
from data.samples import assistant, lines, rows_of, threads, user
from lab.config.stages import DPOConfig, SFTConfig
from lab.data import aside, snapshot
from lab.data.export import export_data
from lab.data.importing import ALREADY_THERE, import_data, preview
from lab.inference.turns import linked
from lab.store import datasets, splits
from lab.tools import misfit
from lab.types import Answer, ToolCall, question_key, question_keys, tools_of, with_system, with_tools
from lab.workflows import removal

PLANTS = [f"plant {number}" for number in range(30)]
ASKED = [user("Have you any mint?")]
MINT, SAGE = calling(call(plant="mint")), calling(call(plant="sage"))
PAIR = {"prompt": ASKED, "chosen": [MINT], "rejected": [SAGE], "tools": TOOLS}
names = (f"generated-{number}" for number in count())


def exported(db, kind, dataset="d"):
    return list(rows_of(db, dataset, kind))


def answers(db, dataset="d"):
    return [[response.answer for response in thread.responses.values()] for thread in threads(db, dataset)]


def test_a_log_exports_as_it_came(db):
    turns = conversation("mint")
    report = import_data(db, lines(logged(turns[:3]), logged(turns)), "d")
    assert (report.format, report.added, report.skipped) == ("responses", 2, [])
    rows = exported(db, "responses")
    assert [row["prompt"] + row["response"] for row in rows] == [turns[:3], turns]
    assert [(row["tools"], row["source"], row["ended"]) for row in rows] == [(TOOLS, "live", True)] * 2


def test_an_empty_content_beside_a_call_exports_as_it_came_and_changes_nothing_else(db):
    turns = conversation("mint")
    empty = [*turns[:2], {**turns[2], "content": ""}, *turns[3:]]
    import_data(db, lines(logged(empty)), "d")
    assert [row["prompt"] + row["response"] for row in exported(db, "responses")] == [empty[:3], empty]
    assert import_data(db, lines(logged(turns)), "d").added == 0
    assert linked(threads(db)[1].prompt.messages, for_template=False)[2] == empty[2]


def test_a_conversation_gives_a_prompt_at_each_assistant_turn_and_all_share_a_split(db):
    chats = [[*conversation(plant), user("Thanks"), assistant("Enjoy it.")] for plant in PLANTS]
    import_data(db, lines(*map(logged, chats)), "d")
    by_chat = {}
    for thread in threads(db):
        by_chat.setdefault(thread.prompt.messages[1]["content"], []).append(thread.prompt.split)
    assert {tuple(found) for found in by_chat.values()} == {("train",) * 3, ("test",) * 3}
    assert [answer.spelled for (answer,) in answers(db)[:3]] == [
        '[Calls check_stock with {"plant": "plant 0"}]',
        "Yes, we have 12 plant 0.",
        "Enjoy it.",
    ]


def greeted(plants, greeting="Hello", **more):
    chats = ([user(greeting), assistant("Hello!"), *conversation(plant)[1:]] for plant in plants)
    return [{"messages": chat, "tools": TOOLS, **more} for chat in chats]


def splits_after_the_greeting(db):
    found = {}
    for thread in threads(db):
        asked = thread.prompt.messages[2]["content"] if len(thread.prompt.messages) > 1 else "the greeting"
        found.setdefault(asked, []).append(thread.prompt.split)
    return found.pop("the greeting"), {tuple(one) for one in found.values()}


@pytest.mark.parametrize("sizes", [[30], [2, *[1] * 28]], ids=["at once", "one at a time"])
def test_conversations_that_open_alike_are_split_by_what_they_go_on_to_ask(db, sizes):
    greeting = next(one for n in count() if datasets.split_of([user(one := f"Hello {n}")]) == "test")
    rows = iter(greeted(PLANTS, greeting))
    for size in sizes:
        import_data(db, lines(*(next(rows) for _ in range(size))), "d")
    assert splits_after_the_greeting(db) == (["train"], {("train",) * 2, ("test",) * 2})

    taken, _ = snapshot.take(db, "d", SFTConfig(validation_share=0.2))
    assert [len(example.prompt) for example in taken.validation[:4]] == [3, 5, 3, 5]
    trained = {key for example in taken.train for key in question_keys(example.prompt)}
    unseen = [*(example.prompt for example in taken.validation)]
    unseen += [prompt.messages for prompt in datasets.prompts(db, datasets.get(db, "d").id, "test")]
    assert trained.isdisjoint(question_keys(prompt)[-1] for prompt in unseen)


def test_rows_that_open_alike_get_the_splits_that_they_ask_for(db):
    rows = greeted(PLANTS[:2], split="test") + greeted(PLANTS[2:4], split="train")
    assert import_data(db, lines(*rows), "d").skipped == []
    assert [thread.prompt.split for thread in threads(db)] == ["train", *["test"] * 4, *["train"] * 4]


def test_no_train_prompt_holds_an_opening_that_is_a_test_prompt(db):
    import_data(db, lines(*greeted(PLANTS[:2])), "d", split="test")
    import_data(db, lines(*greeted(PLANTS[2:])), "d")
    assert splits_after_the_greeting(db) == (["test"], {("test",) * 2})


def test_setting_prompts_aside_moves_whole_conversations_and_no_shared_opening(db):
    import_data(db, lines(*greeted(PLANTS)), "d", split="train", kind="prompts")
    dataset_id = datasets.get(db, "d").id
    assert len(aside.spare(db, datasets.get(db, dataset_id))) == 15
    splits.make_test(db, dataset_id, splits.untouched(db, dataset_id))
    assert splits_after_the_greeting(db) == (["train"], {("test",) * 2})


@pytest.mark.parametrize(
    ("asked", "left", "note"),
    [
        ({"prompts": [2]}, [1, 4, 5, 6], "go too: 1."),
        ({"responses": [1]}, [1, 2, 3, 4, 5, 6], "stay: 2."),
        ({"source": "live"}, [1, 2, 3, 4, 5, 6], "stay: 4."),
    ],
)
def test_a_removal_accounts_for_the_later_prompts_that_hold_it(db, asked, left, note):
    chats = [[*conversation(plant), user("Thanks"), assistant("Enjoy it.")] for plant in ("mint", "sage")]
    import_data(db, lines(*map(logged, chats)), "d")
    done = removal.Proposal(db, lambda db: removal.remove(db, "d", **asked)).carry_out()
    assert [thread.prompt.id for thread in threads(db)] == left
    assert note in " ".join(done.warning)


def test_with_no_list_of_tools_the_prompts_from_the_first_call_on_share_a_split(db):
    chat = [user("Hello"), assistant("Hello!"), *conversation("mint")[1:]]
    report = import_data(db, lines({"messages": chat}), "d")
    assert [len(thread.prompt.messages) for thread in threads(db)] == [3, 5]
    assert len({question_key(thread.prompt.messages) for thread in threads(db)}) == 1
    assert "no list of tools in 1 row" in " ".join(report.notes)


def test_a_question_has_the_same_split_with_and_without_tools():
    assert question_key(with_system(with_tools(ASKED, TOOLS), "Be brief.")) == question_key(ASKED)


def test_tools_stay_with_a_prompt_under_any_system_prompt():
    for prompt in (ASKED, [SYSTEM, *ASKED]):
        assert tools_of(with_system(with_tools(prompt, TOOLS), "Be brief.", "Be kind.")) == TOOLS


def test_as_prompts_takes_every_turn_and_no_answer(db):
    import_data(db, lines({"messages": conversation("mint"), "tools": TOOLS}), "d", kind="prompts")
    assert answers(db) == [[], []]


def test_sharegpts_function_calls_become_openais(db):
    both = [{"name": "check_stock", "arguments": {"plant": "mint", "at_least": 2}}, {"name": "opening_hours"}]
    said = {"human": "Mint?", "function_call": json.dumps(both), "observation": "[3, 9]", "gpt": "Yes."}
    row = {"conversations": [{"from": who, "value": text} for who, text in said.items()]}
    import_data(db, lines(row | {"tools": json.dumps([STOCK["function"], HOURS["function"]])}), "d")
    made = [{"type": "function", "function": {"arguments": {}} | one} for one in both]
    turns = [user("Mint?"), {"role": "assistant", "tool_calls": made}, {"role": "tool", "content": "[3, 9]"}]
    assert exported(db, "sft") == [{"messages": [*turns, assistant("Yes.")], "tools": TOOLS}]


def test_the_responses_api_gives_calls_and_reasoning_as_items(db):
    def item(plant, id):
        return {"type": "function_call", "id": "fc", "call_id": id, **call(plant=plant)["function"]}

    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Try sage."}]}
    earlier = [*ASKED, item("mint", "c1"), {"type": "function_call_output", "call_id": "c1", "output": "0"}]
    request = {"input": earlier, "tools": [{"type": "function", **STOCK["function"]}]}
    import_data(db, lines({"request": request, "response": {"output": [thought, item("sage", "c2")]}}), "d")
    last = exported(db, "responses")[-1]
    assert (last["prompt"], last["tools"]) == ([*ASKED, MINT, result("0")], [STOCK])
    assert last["response"] == [{**calling(call(id="c2", plant="sage")), "reasoning_content": "Try sage."}]


def test_the_older_function_call_field_is_a_call(db):
    asked = {"role": "assistant", "content": None, "function_call": call(plant="mint")["function"]}
    turns = [*ASKED, asked, {"role": "function", "name": "check_stock", "content": "3"}, assistant("Yes.")]
    import_data(db, lines({"messages": turns, "functions": [STOCK["function"]]}), "d")
    assert answers(db) == [[Answer("", calls=(ToolCall.of(call(plant="mint")),))], [Answer("Yes.")]]


def broken(arguments):
    return calling({"id": "c1", "function": {"name": "check_stock", "arguments": arguments}})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"messages": [*ASKED, result("3"), assistant("Yes")]}, "Turn 2 is a tool's result with no call"),
        ({"messages": [*ASKED, MINT, result("3", "c9"), assistant("Yes")]}, "Turn 3 is a tool's result"),
        ({"messages": [*ASKED, MINT, result("3"), result("4"), assistant("Yes")]}, "Turn 4 is a tool's"),
        ({"messages": [*ASKED, MINT, user("Well?"), assistant("Yes")]}, "which has no result"),
        ({"messages": [*ASKED, broken('{"plant": "mi')]}, "not a JSON object"),
        ({"messages": [*ASKED, broken("[1]"), result("3"), assistant("Yes")]}, "not a JSON object"),
        ({"messages": [*ASKED, broken('{"at_least": NaN}')]}, "not a JSON object"),
        ({"messages": [*ASKED, broken(7)]}, "not a JSON object"),
        ({"messages": [*ASKED, calling({"id": "c1"})]}, "a tool call that cannot be read"),
        ({"messages": [{**MINT, "role": "user"}, assistant("Yes")]}, "only the assistant can make one"),
        ({"tools": '[{"name": '}, "is not a list of tools"),
        ({"tools": [{"type": "function", "function": {}}]}, 'a tool with no "name"'),
        ({"tools": [{"name": "dig", "parameters": "deep"}]}, "are not an object"),
    ],
)
def test_bad_input_is_reported_by_its_row(shared_db, name, change, reason):
    good = {"messages": conversation("sage"), "tools": TOOLS}
    report = import_data(shared_db, lines(good, good | change), name)
    ((row, said),) = [(skipped.row, skipped.reason) for skipped in report.skipped]
    assert (report.added, row, reason in said) == (1, 2, True), said


def test_a_conversation_whose_prompts_would_swamp_the_workspace_is_reported(db):
    long = [*ASKED, *[assistant("a" * 1000), user("And?")] * 500, assistant("Done.")]
    rows = [{"messages": turns, "tools": TOOLS} for turns in (conversation("mint"), long)]
    assert "more than the limit" in import_data(db, lines(*rows), "d").skipped[0].reason


def test_a_call_that_misses_its_schema_is_kept_and_counted(db):
    report = import_data(db, lines(logged([*ASKED, calling(call(shop="east"))])), "d")
    assert (report.added, "does not fit its schema" in " ".join(report.notes)) == (1, True)


def test_a_column_of_words_called_tools_is_an_extra_column(db):
    import_data(db, lines({"prompt": "How do I prune?", "tools": ["shears", "saw"]}), "d")
    assert threads(db)[0].prompt.columns == {"tools": ["shears", "saw"]}


def test_the_preview_spells_a_call():
    assert preview(lines(PAIR)).examples[0].responses[0] == '[Calls check_stock with {"plant": "mint"}]'


def test_answers_differ_by_their_calls_and_not_by_ids_spacing_or_reasoning():
    one = Answer("", calls=(ToolCall("f", '{"a": 1, "b": 2}', "x"),), reasoning="Hm.")
    same, other = (Answer("", calls=(ToolCall("f", text),)) for text in ('{"b":2,"a":1}', '{"a": 2}'))
    assert (len({one, same, other}), len({one.key, same.key, other.key}), one == same) == (2, 2, True)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
@pytest.mark.parametrize("kind", ["pairs", "unpaired", "sft", "votes", "prompts", "responses"])
def test_every_export_carries_calls_to_another_dataset(shared_db, name, tmp_path, kind, suffix):
    chosen = {**calling(call(plant="mint", at_least=2)), "reasoning_content": "Look it up."}
    rows = [PAIR | {"chosen": [chosen]}, {**PAIR, "prompt": [user("Open?")], "chosen": [assistant("Yes.")]}]
    import_data(shared_db, lines(*rows), name, split="train")
    export_data(shared_db, name, kind, file := tmp_path / f"out.{suffix}")
    assert import_data(shared_db, file, f"{name}-again", split="train").skipped == []
    assert exported(shared_db, kind, f"{name}-again") == exported(shared_db, kind, name)
    assert exported(shared_db, "pairs", name) == rows


def test_datasets_reads_a_parquet_export_as_trl_needs_it(db, tmp_path):
    import datasets

    import_data(db, lines(PAIR), "d", split="train")
    export_data(db, "d", "pairs", tmp_path / "out.parquet")
    loaded = datasets.Dataset.from_parquet(str(tmp_path / "out.parquet"), cache_dir=str(tmp_path))
    assert loaded[0] == PAIR
    import_data(db, loaded, "again", split="train")
    assert exported(db, "pairs", "again") == [PAIR]


def test_the_nulls_that_arrow_pads_calls_and_tools_with_are_dropped(db, tmp_path):
    import pyarrow.parquet

    def row(**arguments):
        made = {"type": "function", "function": {"name": "check_stock", "arguments": arguments}}
        tool = {
            "name": "check_stock",
            "parameters": {"properties": {name: {"title": name} for name in arguments}},
        }
        turns = [{**user(str(arguments)), "tool_calls": None}, {**assistant("Wait."), "tool_calls": [made]}]
        return {"messages": turns, "tools": [{"type": "function", "function": tool}]}

    rows = [row(plant="mint"), row(shop="north")]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "in.parquet")
    import_data(db, tmp_path / "in.parquet", "d")
    found = [(one["messages"][1], one["tools"]) for one in exported(db, "sft")]
    assert found == [(one["messages"][1], one["tools"]) for one in rows]


def test_a_sheet_of_calls_hides_reasoning_and_takes_a_vote_and_an_edit_that_fits(db, tmp_path):
    thinking = {**MINT, "reasoning_content": "A secret."}
    import_data(
        db, lines({"prompt": ASKED, "a": [thinking], "b": [SAGE], "tools": TOOLS}), "d", split="train"
    )
    (row,) = exported(db, "sheet")
    assert "secret" not in json.dumps(row)
    export_data(db, "d", "sheet", sheet := tmp_path / "sheet.csv")
    assert [one.reason for one in import_data(db, sheet, "d").skipped] == [ALREADY_THERE]
    edits = [json.dumps([calling(call(plant=plant))]) for plant in (7, "thyme")]
    report = import_data(db, lines(*({**row, "winner": "a", "edit": edit} for edit in edits)), "d")
    assert [(one.row, "7 is not of type 'string'" in one.reason) for one in report.skipped] == [(1, True)]
    assert [answer.calls[0].values["plant"] for answer in answers(db)[0]] == ["mint", "sage", "thyme"]


def test_sft_learns_each_turn_once_and_validates_on_whole_conversations(db):
    rows = [{"messages": conversation(plant), "tools": TOOLS} for plant in PLANTS]
    import_data(db, lines(*rows), "d", split="train")
    taken, _ = snapshot.take(db, "d", SFTConfig(validation_share=0.2))
    assert [len(example.prompt) for example in taken.train] == [4] * 24
    assert [len(example.prompt) for example in taken.validation] == [2, 4] * 6
    assert not any("weight" in turn for example in taken.train for turn in example.prompt)


def test_sft_does_not_learn_a_logged_call_because_a_later_answer_was_edited(db):
    import_data(db, lines(logged(conversation("mint"))), "d", split="train")
    datasets.add_response(db, threads(db)[1].prompt.id, Answer("Twelve."), "edit", demonstration=True)
    (example,) = snapshot.take(db, "d", SFTConfig())[0].train
    (row,) = exported(db, "sft")
    assert example.prompt[2]["weight"] == row["messages"][2]["weight"] == 0


def test_a_snapshot_holds_reasoning_only_while_the_datasets_setting_is_on(db):
    earlier = [*ASKED, {**MINT, "reasoning_content": "Earlier."}, result("0")]
    row = PAIR | {"prompt": earlier, "chosen": [{**SAGE, "reasoning_content": "Later."}], "rejected": [MINT]}
    import_data(db, lines(row), "d", split="train")
    found = []
    for reasoning in (None, True):
        datasets.configure(db, datasets.get(db, "d").id, reasoning=reasoning)
        (group,) = snapshot.take(db, "d", DPOConfig())[0].train
        found.append((group.prompt[1].get("reasoning_content"), group.answers[0].reasoning))
        assert [answer.calls[0].values["plant"] for answer in group.answers] == ["sage", "mint"]
    assert found == [(None, ""), ("Earlier.", "Later.")]


def fits(schema, **arguments):
    return misfit(ToolCall("f", json.dumps(arguments)), [{"function": {"name": "f", "parameters": schema}}])


def test_a_misfit_says_what_is_wrong_and_where():
    assert misfit(ToolCall.of(call(plant="mint")), TOOLS) is None
    assert misfit(ToolCall.of(call("dig")), TOOLS) == 'There is no tool "dig".'
    assert "are not a JSON object" in misfit(ToolCall("check_stock", "{"), TOOLS)
    assert "'plant' is a required property" in misfit(ToolCall.of(call()), TOOLS)
    assert "in shop, 'east' is not one of" in misfit(ToolCall.of(call(plant="mint", shop="east")), TOOLS)
    assert "does not match" in fits({"properties": {"a": {"pattern": r"^\p{L}+$"}}}, a="é1")
    assert "not of type" in fits(
        {"$defs": {"n": {"type": "null"}}, "properties": {"a": {"$ref": "#/$defs/n"}}}, a=1
    )


def test_a_schemas_ref_is_never_fetched(tmp_path):
    (tmp_path / "schema.json").write_text('{"required": ["missing"]}')
    assert fits({"$ref": (tmp_path / "schema.json").as_uri()}, a=1) is None


@pytest.mark.parametrize(
    "schema", [{"$ref": "#"}, {"type": "dict"}, {"properties": {"a": {"pattern": "^(a|aa)+$"}}}]
)
def test_a_schema_that_cannot_be_applied_blames_no_call(schema):
    assert fits(schema, a="a" * 100 + "!") is None


words = st.text(st.characters(codec="utf-8"), min_size=1, max_size=12).filter(str.strip)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words
objects = st.dictionaries(
    words, st.recursive(scalars, lambda inner: st.lists(inner, max_size=2), max_leaves=4), max_size=3
)


@st.composite
def generated(draw):
    """A conversation in OpenAI's shape or in TRL's, with its tools."""
    openai, ids = draw(st.booleans()), count()
    listed = draw(st.lists(words, min_size=1, max_size=3, unique=True))
    tools = [{"type": "function", "function": {"name": name, "parameters": draw(objects)}} for name in listed]

    def thought():
        return {"reasoning_content": draw(words)} if draw(st.booleans()) else {}

    def one_call():
        name, arguments = draw(st.sampled_from(listed)), draw(objects)
        if not openai:
            return {"type": "function", "function": {"name": name, "arguments": arguments}}
        text = json.dumps(
            arguments, ensure_ascii=draw(st.booleans()), indent=draw(st.sampled_from([None, 1]))
        )
        return {"id": f"c{next(ids)}", "type": "function", "function": {"name": name, "arguments": text}}

    turns = [SYSTEM] if draw(st.booleans()) else []
    for _ in range(draw(st.integers(1, 3))):
        turns.append(user(draw(words)))
        for _ in range(draw(st.integers(0, 2))):
            calls = [one_call() for _ in range(draw(st.integers(1, 2)))]
            said = draw(st.sampled_from([{"content": draw(words)}, {"content": ""}, {"content": None}, {}]))
            turns.append({"role": "assistant", **said, "tool_calls": calls, **thought()})
            for made in calls:
                about = {"tool_call_id": made["id"]} if openai else {"name": made["function"]["name"]}
                turns.append({"role": "tool", "content": draw(words | st.just("")), **about})
        turns.append(assistant(draw(words)) | thought())
    ends = [at for at, turn in enumerate(turns, 1) if turn["role"] == "assistant"]
    return turns[: draw(st.sampled_from(ends))], tools


@settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
@given(generated())
def test_any_conversation_exports_as_it_came_and_has_one_split(shared_db, drawn):
    (turns, tools), imitated, log = drawn, next(names), next(names)
    import_data(shared_db, lines({"messages": turns, "tools": tools}), imitated)
    assert exported(shared_db, "sft", imitated) == [{"messages": turns, "tools": tools}]

    row = logged(turns)
    import_data(shared_db, lines(row | {"request": row["request"] | {"tools": tools}}), log)
    rows = exported(shared_db, "responses", log)
    each = [turns[:at] for at, turn in enumerate(turns, 1) if turn["role"] == "assistant"]
    assert [(one["prompt"] + one["response"], one["tools"]) for one in rows] == [(one, tools) for one in each]
    assert len({one["split"] for one in rows}) == 1
