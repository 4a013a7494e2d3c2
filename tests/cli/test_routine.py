"""The manual's monthly routine, command for command."""

import csv
import json
from pathlib import Path

import tiny
from test_docs import HOME, examples

QUICK = {
    "round": ["--candidates", "4", "--max-new-tokens", "6", "max_steps=2", "strength=1"],
    "prompt": ["--max-new-tokens", "2"],
    "compare": ["--max-new-tokens", "6"],
}
"""What makes a command quick with a tiny model."""


def fill_in(sheet):
    """The kinder answer wins. Where there is a place for edits, a third of the rows get one."""
    with Path(sheet).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for number, row in enumerate(rows):
        first, second = tiny.kindness([], [row["a"], row["b"]])
        row["winner"] = "a" if first > second else "b" if second > first else "tie"
        if "edit" in row and number % 3 == 0:
            row["edit"] = f"warm and lovely {number}"
    with Path(sheet).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return len(rows)


def test_next_months_routine_ends_in_a_verdict_against_what_was_deployed(
    ws, cli, tiny_model, in_process, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAB_WORKSPACE", str(ws.path))
    tiny.add_votes(ws, "support")
    data = ws.dataset("support")
    data.configure(guidelines="warm")
    quick = {"candidates": 4, "max_new_tokens": 6, "max_steps": 2, "strength": 1}
    first = data.round(tiny_model, votes=4, scorer=tiny.kindness, **quick)
    assert cli("register", "model", "last-month", first.run.name)[0] == 0
    logs = [
        {
            "messages": [
                {"role": "user", "content": f"Describe tea {n}"},
                {"role": "assistant", "content": "cold"},
            ]
        }
        for n in range(20)
    ]
    Path("april.jsonl").write_text("\n".join(map(json.dumps, logs)))
    before, filled = data.counts, {}

    for words in examples(HOME / "docs/routine.md", spans=False):
        if words[0] == "import" and words[1].endswith(".csv"):
            filled[words[1]] = fill_in(words[1])
        code, _, said = cli(*words, *(QUICK.get(words[0], []) if len(words) > 2 else []))
        assert code == 0, (words, said)

    verdict = json.loads(cli("verdicts", "april", "--json")[1])
    assert verdict["models"] == ["support-round-2", "last-month", "april-prompt"]
    assert verdict["prompts"] == data.counts.test_prompts > before.test_prompts
    assert sum(pair["votes"] for pair in verdict["matchups"]) == filled["arena.csv"]
    assert data.counts.demonstrations > 0 and data.deployed == "support-round-2"
    assert "Should we ship support-round-2?" in Path("april.html").read_text()
    assert "last-month" in Path("april/README.md").read_text()
