import pytest

from lab import LabError
from lab.config.parse import assignments, read_yaml, stage_config
from lab.config.presets import PRESETS
from lab.config.stages import STAGES


def test_values_are_read_as_people_mean_them():
    words = ["a=5e-4", "b=3", "c=false", "d=no", "e=2026-01-01", "f=007", "g={x: 0.5}", "h=k=v"]
    expected = [5e-4, 3, False, "no", "2026-01-01", "007", {"x": 0.5}, "k=v"]
    assert list(assignments(words).values()) == expected


def test_a_word_that_is_no_setting_is_refused():
    with pytest.raises(LabError, match="KEY=VALUE"):
        assignments(["learning_rate"])


@pytest.mark.parametrize(
    ("content", "words"), [(b"a: 1\nb: [", "line 2"), (b"- 1", "key: value"), (b"a: \xe9", "UTF-8")]
)
def test_a_bad_file_says_what_is_wrong(tmp_path, content, words):
    (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(LabError, match=words):
        read_yaml(tmp_path / "c.yaml")


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("stage", STAGES)
def test_every_preset_suits_every_stage_and_a_given_setting_wins(stage, preset):
    reward = {"reward": "shorter"} if "reward" in STAGES[stage].model_fields else {}
    config = stage_config(stage, {"preset": preset, "max_length": 777, **reward})
    assert config.max_length == 777 and config.trl == {}


def test_every_setting_of_a_preset_belongs_to_some_stage():
    known = {key for config in STAGES.values() for key in config.model_fields}
    assert {key for preset in PRESETS.values() for key in preset.settings} <= known


@pytest.mark.parametrize(
    ("stage", "settings", "words"),
    [
        ("dop", {}, "dpo"),
        ("dpo", {"preset": "quik"}, "quick"),
        ("dpo", {"learning_rate": float("nan")}, "learning_rate=nan"),
        ("dpo", {"num_processes": 2}, "strategy=ddp"),
        ("dpo", {"offload": "all"}, "fsdp or zero3"),
        ("dpo", {"qlora": True, "lora": False}, "lora=true"),
        ("ppo", {}, '"reward" must be given'),
        ("ppo", {"reward": "you", "per_device_train_batch_size": 5}, "do not divide"),
        ("grpo", {"reward": "you", "num_generations": 5}, "multiple of num_generations"),
    ],
)
def test_settings_that_cannot_work_say_what_would(stage, settings, words):
    with pytest.raises(LabError, match=words):
        stage_config(stage, settings)
