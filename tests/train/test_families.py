import shutil
from pathlib import Path

import pytest
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, TrainerCallback

import families
import tiny
from families import FAMILIES
from lab import LabError
from lab.models import loading
from lab.models.export.prompts import Prompts
from lab.models.families import TESTED
from lab.models.language import LanguageModel
from lab.models.render import Renderer, set_system_prompt
from lab.models.templates import template_options
from lab.runs import checkpoints
from lab.types import Answer, user_turn
from tiny import series

SHORT = {"max_steps": 3, "per_device_train_batch_size": 1, "learning_rate": 1e-2, "validation_share": 0}
SYSTEM = {"role": "system", "content": "Be brief"}


class StopOnce(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == 0:
            (Path(args.output_dir).parent / "stop").touch()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_renders_trains_resumes_exactly_and_saves(train, tmp_path, family):
    source = families.save(tmp_path / "model", *FAMILIES[family])
    assert AutoConfig.from_pretrained(source).model_type in TESTED
    words = AutoTokenizer.from_pretrained(source)
    renderer, prompt = Renderer(words), user_turn("Describe tea")
    (row,) = renderer.render(prompt, [Answer("It is warm")], 1000)
    turns = [*prompt, {"role": "assistant", "content": "It is warm"}]
    own = words.apply_chat_template(turns, return_dict=False, **template_options(words))
    assert list(row.ids) == own[: len(row.ids)]
    assert words.decode(row.answer).strip() == f"It is warm{FAMILIES[family][2]}"
    assert "Be brief" in words.decode(renderer.prompt_ids([SYSTEM, *prompt]))

    for lora in (True, False):
        whole = train("dpo", model=source, lora=lora, **SHORT).wait()
        losses = series(whole, "loss")
        margin = series(whole, "rewards/margins")[0]
        assert len(set(losses)) == 3 and ("rows_steered" in whole.summary or abs(margin) < 1e-4)
        run = train("dpo", model=source, lora=lora, callbacks=[StopOnce()], **SHORT)
        assert (run.status, run.step) == ("stopped", 1)
        assert series(run.resume().wait(), "loss") == pytest.approx(losses, abs=1e-5)
        assert_close(tiny.weights(run), tiny.weights(whole), atol=1e-5, rtol=0)
        saved = run.save(tmp_path / f"saved-{lora}", adapter=lora)
        assert not [
            name
            for file in saved.glob("adapter*.safetensors")
            for name in load_file(file)
            if "vision" in name
        ]
    assert not AutoModelForCausalLM.from_pretrained(saved, output_loading_info=True)[1]["missing_keys"]


def test_the_manual_lists_the_families_that_are_tested():
    manual = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    assert [name for name in {*FAMILIES, *TESTED.values()} if name not in manual] == []


def test_a_reward_model_with_a_channel_header_is_saved(train, tmp_path):
    source = families.save(tmp_path / "model", *FAMILIES["gpt-oss"])
    assert (train("reward", model=source, **SHORT).wait().save(tmp_path / "saved") / "config.json").exists()


def test_early_stopping_keeps_the_best_weights_of_a_model_whose_checkpoints_rename_them(train, tmp_path):
    source = families.save(tmp_path / "model", *FAMILIES["Pythia"])
    run = train(
        "sft",
        model=source,
        lora=False,
        learning_rate=0.3,
        max_steps=20,
        eval_steps=1,
        early_stopping_patience=1,
    ).wait()
    best = checkpoints.path_of(run._folder, run.step - 1)
    assert_close(tiny.weights(run), load_file(best / "model.safetensors"))


def test_a_checkpoint_that_lacks_a_weight_is_not_resumed(train):
    run = train("sft", lora=False, callbacks=[StopOnce()], **SHORT)
    file = checkpoints.path_of(run._folder, 1) / "model.safetensors"
    save_file(
        {name: weight.clone() for name, weight in load_file(file).items() if name != "model.norm.weight"},
        file,
    )
    assert "lacks model.norm.weight" in run.resume().error


def test_a_bert_with_gamma_and_beta_names_resumes_exactly(train, tmp_path):
    file = Path(source := tiny.save_encoder(tmp_path / "bert")) / "model.safetensors"
    old = {
        n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): w.clone()
        for n, w in load_file(file).items()
    }
    save_file(old, file, {"format": "pt"})
    run = train("reward", model=source, callbacks=[StopOnce()], **SHORT).resume().wait()
    assert series(run, "loss") == pytest.approx(
        series(train("reward", model=source, **SHORT), "loss"), abs=1e-6
    )


@pytest.mark.parametrize(
    ("kind", "template", "stage", "reason"),
    [
        ("qwen2", "deepseek_r1_distill", "dpo", "reason before every answer"),
        ("olmo3", "olmo3_think", "sft", "reason before every answer"),
        ("llama", "smolvlm", "dpo", "leaves out a prompt"),
        ("mistral3", "mistral", "dpo", "cannot load for text alone"),
        ("qwen3_vl", "qwen3_vl", "dpo", "cannot load for text alone"),
        ("lfm2", "lfm2", "reward", "no scoring head"),
        ("mamba", "smollm2", "sft", "Try lora=false"),
    ],
)
def test_a_model_that_cannot_be_trained_is_refused_before_it_is_queued(
    train, ws, tmp_path, kind, template, stage, reason
):
    AutoConfig.for_model(kind).save_pretrained(tmp_path / "model")
    families.tokenizer(template).save_pretrained(tmp_path / "model")
    with pytest.raises(LabError, match=reason):
        train(stage, model=tmp_path / "model")
    assert ws.runs() == []


def test_another_family_is_marked_as_untested_and_its_functional_dropout_is_off(train, tmp_path):
    source = tiny.save_model(tmp_path / "opt", "opt", ffn_dim=32, word_embed_proj_dim=32, dropout=0.3)
    online = {"reward": "shorter", "rollout_batch_size": 8, "max_completion_length": 6, "max_steps": 1}
    run = train("ppo", model=source, **online).wait()
    assert "opt models are untested" in run.to_dict()["notes"][0]
    assert series(run, "kl") + series(run, "clip_ratio/region_mean") == pytest.approx([0, 0], abs=1e-5)


def test_a_model_that_must_reason_answers_and_judges_after_a_closed_block():
    words = families.tokenizer("deepseek_r1_distill")
    assert words.decode(Renderer(words).prompt_ids(user_turn("Hi"))).endswith("<think>\n\n</think>\n\n")


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        ("qwen3_instruct_2507", "assistant\n"),
        ("qwen3_instruct_2507_v2", "assistant\n"),
        ("qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_thinking_2507", "assistant\n<think>\n\n</think>\n\n"),
        ("gptoss", "assistant<|channel|>final<|message|>"),
        ("llama3_2", "<|end_header_id|>\n\n"),
    ],
)
def test_the_prompt_is_the_same_in_training_and_as_saved(template, ending):
    words, prompt = families.tokenizer(template), user_turn("Hi")
    (row,) = Renderer(words).render(prompt, [Answer("Hello")], 1000)
    assert words.decode(row.prompt).endswith(ending) and words.decode(row.answer).startswith("Hello")
    # llama-server passes today's date, and for a GGUF file, turns reasoning on.
    prompts, asked = (
        Prompts(words),
        {"add_generation_prompt": True, "return_dict": False, "date_string": "today"},
    )
    for saved, options in (
        (prompts.default_template(), {}),
        (prompts.fixed_template(), {"enable_thinking": True}),
    ):
        assert words.apply_chat_template(prompt, chat_template=saved, **asked, **options) == list(row.prompt)


def test_a_dated_template_gives_the_same_tokens_every_day():
    words = families.tokenizer("llama3_2")
    assert "01 Jan 2026" in words.decode(Renderer(words).prompt_ids(user_turn("Hi")))


def test_a_template_with_no_system_turn_is_saved_with_the_system_prompt_in_the_first_turn():
    words = families.tokenizer("gemma")
    expected = Renderer(words).prompt_ids([SYSTEM, *user_turn("Hi")])
    set_system_prompt(words, "Be brief")
    assert words.apply_chat_template(user_turn("Hi"), add_generation_prompt=True, return_dict=False) == list(
        expected
    )


def test_the_checks_give_a_template_with_no_system_turn_its_system_prompt_once(
    train, voted, tmp_path, monkeypatch
):
    source, asked = families.save(tmp_path / "model", "llama", "gemma", "<end_of_turn>", {}), []

    def generate(self, prompts, sampling, **unused):
        asked.append(self.renderer.tokenizer.decode(self.renderer.prompt_ids(prompts[0])))
        return [[Answer("Fine")] for _ in prompts]

    monkeypatch.setattr(LanguageModel, "generate", generate)
    voted.dataset("taste").configure(system="Be brief")
    run = train("dpo", model=source, recipe="standard", strength="auto", max_steps=1).wait()
    assert {text.count("Be brief") for text in asked} == {1}
    assert "Be brief" in AutoTokenizer.from_pretrained(run._folder.adapter).chat_template


def test_an_adapter_is_not_asked_to_learn_an_end_token_that_its_base_never_used(train, tmp_path):
    run = train(
        "sft", model=families.save(tmp_path / "base", "qwen2", "qwen2_5_base", "</s>", {}), **SHORT
    ).wait()
    words = AutoTokenizer.from_pretrained(run._folder.model)
    assert Renderer(words).end_id == words.eos_token_id


def test_grpo_knows_the_templates_end_token(build, tmp_path):
    source = families.save(tmp_path / "model", "llama", "phi3", "</s>", {})
    trainer = build("grpo", model=source, reward="shorter")
    assert trainer.job.tokenizer.convert_tokens_to_ids("<|end|>") in trainer.eos_token_ids


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Adds a commit to the cached repository "team/model", and moves its main branch there."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / "models--team--model"

    def push(commit, source):
        shutil.copytree(source, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)
        return repository / "snapshots" / commit

    return push


@pytest.mark.parametrize("lora", [True, False])
def test_a_run_keeps_to_its_commit_when_the_hub_model_moves(train, hub, tiny_model, tmp_path, lora):
    hub("a" * 40, tiny_model)
    whole = train("dpo", model="team/model", lora=lora, **SHORT).wait()
    run = train("dpo", model="team/model", lora=lora, callbacks=[StopOnce()], fast=False, **SHORT)
    hub("b" * 40, tiny.save_model(tmp_path / "later", initializer_range=0.5))
    assert series(run.resume().wait(), "loss") == pytest.approx(series(whole, "loss"), abs=1e-3)
    assert lora or series(run, "rewards/margins")[0] == pytest.approx(0, abs=1e-5)
    assert_close(tiny.weights(run), tiny.weights(whole), atol=0.03, rtol=0)
    run.save(tmp_path / "saved", adapter=lora, strength=0.5)


def test_a_hub_model_with_no_safetensors_is_not_sent_for_conversion(hub, tiny_model, monkeypatch):
    snapshot = hub("a" * 40, tiny_model)
    (snapshot / "model.safetensors").rename(snapshot / "pytorch_model.bin")
    asked = []
    monkeypatch.setattr(
        transformers.modeling_utils, "auto_conversion", lambda *a, **k: asked.append(a) or (None, None, False)
    )
    monkeypatch.setattr(transformers.modeling_utils, "is_offline_mode", lambda: False)
    monkeypatch.setattr(transformers.modeling_utils, "has_file", lambda *a, **k: False)
    with pytest.raises(LabError, match="no readable safetensors"):
        loading.load_weights(AutoModelForCausalLM, "team/model", "auto")
    assert not asked
