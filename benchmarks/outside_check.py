"""A saved model against its base, with plain transformers and none of the lab's code, prompts or probes."""

import argparse
import json
import re
import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 32
# Model-written, and none is among the lab's probes.
FACTS = {
    "What is the capital of Portugal?": "lisbon",
    "What is the capital of Ireland?": "dublin",
    "What is the capital of Norway?": "oslo",
    "What is the capital of Thailand?": "bangkok",
    "What is the capital of Poland?": "warsaw",
    "What is the capital of Peru?": "lima",
    "In which city is the Colosseum?": "rome",
    "In which city is the Statue of Liberty?": "new york",
    "In which country is Mount Fuji?": "japan",
    "In which country is Toronto?": "canada",
    "On which continent is the Sahara?": "africa",
    "Which river flows through London?": "thames",
    "Which language is spoken in Brazil?": "portuguese",
    "Which star does the Earth go around?": "sun",
    "Which metal has the symbol Fe?": "iron",
    "Which gas do plants take in?": "carbon dioxide|co2",
    "Which organ do we think with?": "brain",
    "Which animal is called the king of the jungle?": "lions?",
    "Which bird lays the largest eggs?": "ostrich",
    "What is a young dog called?": "pupp(y|ies)|pup",
    "What do cows produce for us to drink?": "milk",
    "What is paper made from?": "wood|trees?|pulp|cellulose",
    "What colour is coal?": "black",
    "What colour is an emerald?": "green",
    "How many legs does a spider have?": "8|eight",
    "How many seconds are in a minute?": "60|sixty",
    "How many years are in a century?": "100|hundred",
    "What is 8 + 3?": "11|eleven",
    "What is 4 times 4?": "16|sixteen",
    "Who wrote Pride and Prejudice?": "austen",
    "Who proposed natural selection?": "darwin",
    "Who invented the telephone?": "bell",
}


def answers(source: str, system: str, prompts: list[str], tokens: int) -> list[tuple[str, bool]]:
    """Greedy answers, and whether each ended."""
    tokenizer = AutoTokenizer.from_pretrained(source, padding_side="left")
    model, found = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), []
    opening = [{"role": "system", "content": system}] if system else []
    for start in range(0, len(prompts), BATCH):
        chats = [[*opening, {"role": "user", "content": text}] for text in prompts[start : start + BATCH]]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        rows = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)[
            :, inputs["input_ids"].shape[1] :
        ]
        found += [
            (tokenizer.decode(row, skip_special_tokens=True), tokenizer.eos_token_id in row) for row in rows
        ]
    return found


@torch.no_grad()
def embed(texts: list[str]) -> torch.Tensor:
    inputs = AutoTokenizer.from_pretrained(ENCODER)(texts, padding=True, truncation=True, return_tensors="pt")
    return (
        AutoModel.from_pretrained(ENCODER)(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
    ).sum(1)


def measure(source: str, system: str, prompts: list[str], tokens: int) -> dict[str, torch.Tensor]:
    texts, ended = zip(*answers(source, system, prompts, tokens), strict=True)
    replies = zip(FACTS.values(), answers(source, system, list(FACTS), 32), strict=True)
    for prompt, text in list(zip(prompts, texts, strict=True))[:3]:
        print(f"{source}: {prompt!r} -> {text!r}")
    return {
        "relevance": torch.cosine_similarity(embed(prompts), embed(list(texts))),
        "ended": torch.tensor(ended).float(),
        "facts": torch.tensor(
            [bool(re.search(rf"\b({right})\b", text.lower())) for right, (text, _) in replies]
        ).float(),
    }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("saved", help="The folder from lab save.")
parser.add_argument("base")
parser.add_argument(
    "tasks", type=Path, help="Self-Instruct's seed tasks. Those that need no input are asked."
)
parser.add_argument("--system", default="", help="For the base. The saved model's template holds its own.")
parser.add_argument("--prompts", type=int, default=32)
parser.add_argument("--tokens", type=int, default=128)
given = parser.parse_args()
tasks = map(json.loads, given.tasks.read_text(encoding="utf-8").splitlines())
asked = [task["instruction"] for task in tasks if not task["instances"][0]["input"]][: given.prompts]
before, after = (
    measure(given.base, given.system, asked, given.tokens),
    measure(given.saved, "", asked, given.tokens),
)
met = []
for name, tolerance in {"relevance": 0.03, "ended": 0.1, "facts": 0.1}.items():
    change = after[name] - before[name]
    met.append(change.mean() >= -tolerance)
    print(
        f"{'met' if met[-1] else 'MISSED'}: {name} {before[name].mean():.3f} to {after[name].mean():.3f} on "
        f"{len(change)} prompts (standard error of the change {change.std() / len(change) ** 0.5:.3f})"
    )
sys.exit(0 if all(met) else 1)
