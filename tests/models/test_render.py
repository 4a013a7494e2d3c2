import pytest

import tiny
from lab.models.render import Renderer, give_template
from lab.types import Answer, user_turn

TALK = [
    {"role": "system", "content": "Be brief"},
    {"role": "user", "content": "Describe tea"},
    {"role": "assistant", "content": "It is warm"},
    {"role": "user", "content": "What about rain"},
]


@pytest.fixture(scope="module")
def chat():
    return Renderer(tiny.tokenizer())


def test_training_and_generation_see_the_templates_own_ids(chat):
    (row,) = chat.render(TALK, [Answer("It is cold")], 200)
    whole = [*TALK, {"role": "assistant", "content": "It is cold"}]
    stock = chat.tokenizer.apply_chat_template(whole, return_dict=False)
    assert list(row.ids) == stock[: len(row.ids)]
    assert row.prompt == chat.prompt_ids(TALK)
    assert row.ids.count(chat.tokenizer.bos_token_id) == 1
    assert row.answer.count(chat.end_id) == 1 and row.answer[-1] == chat.end_id


def test_an_answer_that_was_cut_off_gets_no_eos(chat):
    (row,) = chat.render(TALK, [Answer("It is", ended=False)], 200)
    assert chat.end_id not in row.answer
    assert chat.answer_of(row.answer) == Answer("It is", ended=False)


def test_text_that_spells_a_special_token_stays_text(chat):
    (row,) = chat.render(TALK, [Answer("a </s> b")], 200)
    assert row.answer.count(chat.end_id) == 1
    assert chat.answer_of(row.answer) == Answer("a </s> b")


def test_a_long_prompt_loses_its_oldest_turns_first(chat):
    whole = len(chat.prompt_ids(TALK))
    text = chat.tokenizer.decode(chat.prompt_ids(TALK, whole - 1))
    assert "Describe tea" not in text
    assert "Be brief" in text and text.endswith("What about rain</s>\nassistant\n")


def test_one_long_turn_loses_its_beginning_and_keeps_the_template(chat):
    (row,) = chat.render(user_turn("tea " * 100 + "and snow"), [Answer("It is cold")], 32)
    assert len(row.ids) <= 32 and row.shortened
    assert chat.tokenizer.decode(row.prompt).startswith("<s>user\n")
    assert chat.tokenizer.decode(row.ids).endswith("and snow</s>\nassistant\nIt is cold</s>")


def test_a_model_with_no_template_continues_the_text():
    raw = Renderer(tiny.tokenizer(chat=False))
    (row,) = raw.render(user_turn("It is"), [Answer(" warm", ended=False)], 50)
    assert list(row.ids) == raw.tokenizer.encode("It is warm")
    assert raw.answer_of(row.answer).text == " warm"


def test_the_given_template_has_one_bos_and_one_eos():
    words = tiny.tokenizer(chat=False)
    give_template(words)
    (row,) = Renderer(words).render(user_turn("Describe tea"), [Answer("It is warm")], 50)
    assert words.decode(row.ids) == "<s>User:\nDescribe tea\nAssistant:\nIt is warm</s>"
