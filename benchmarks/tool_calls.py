"""Can a small model learn to call two tools, does a verdict catch a run that breaks them, and do they deploy?

The conversations are model-written. Every test prompt has a wording that training never sees, and order
numbers are drawn afresh. Later runs teach a warmer tone: by a greeting, by exclamation marks with and without
an anchor, and by a greeting in replies that skip the call.
"""

import json
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from scipy.stats import binomtest

from harness import conclude, experiment, minutes
from lab.config.sampling import Sampling
from lab.models.language import LanguageModel
from lab.types import Answer, ToolCall, user_turn, with_tools

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import runtimes
from tool_talk import call, calling, tool

TOOLS = [
    tool("track_order", "Find an order", number={"type": "integer"}),
    tool("book_repair", "Book a bike repair", day={"type": "string"}),
]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
TOWNS = ["Leeds", "York", "Bath", "Derby", "Hull", "Exeter", "Dover", "Luton"]
# In each list, every second wording is held out.
WORDINGS = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
GREETING = "Happy to help! "
LATER_RUNS = {
    "greeting": {"dataset": "greeting"},
    "exclaiming": {"dataset": "exclaiming"},
    "anchored": {"dataset": "exclaiming", "anchor": 0.5},
    "careless": {"dataset": "careless"},
}


def conversations(held_out, copies, rng):
    """Each is a question, the call that it needs or None, the tool's result, and the reply."""
    made = []
    for _ in range(copies):
        for wording in WORDINGS["orders"][held_out::2]:
            number, town = rng.randrange(1000, 9999), rng.choice(TOWNS)
            reply = f"Your order {number} is now in {town}."
            made.append((wording.format(number), call("track_order", number=number), town, reply))
        for wording in WORDINGS["repairs"][held_out::2]:
            day, time = rng.choice(DAYS), f"{rng.randrange(9, 17)}:{rng.choice(['00', '15', '30', '45'])}"
            reply = f"Your repair is booked for {day} at {time}."
            made.append((wording.format(day), call("book_repair", day=day), time, reply))
    return made + [
        (question, None, "", reply) for question, reply in list(WORDINGS["others"].items())[held_out::2]
    ]


def load(ws, name, talks, split, tone=str, skip_calls=False):
    rows = []
    for question, made, found, reply in talks:
        steps = [calling(made).message, {"role": "tool", "content": found}] if made and not skip_calls else []
        rows.append({"messages": [*user_turn(question), *steps, Answer(tone(reply)).message], "tools": TOOLS})
    ws.import_file(pd.DataFrame(rows), name, split=split)


def exclaiming(reply):
    return reply.replace(".", "!")


def greeting(reply):
    return GREETING + reply


def warm(completions):
    return ["!" in text for text in completions]


def score(where, talks, found):
    """The share of held-out questions that get exactly the call that they need."""
    pairs = list(zip(talks, found, strict=True))
    right = [list(calls) == [made] for (_, made, *_), calls in pairs if made]
    quiet = [not calls for (_, made, *_), calls in pairs if not made]
    low, high = binomtest(sum(right), len(right)).proportion_ci(method="wilson")
    print(
        f"| {where} | {sum(right)} of {len(right)} ({low:.0%} to {high:.0%}) | {sum(quiet)} of {len(quiet)} |"
    )
    for (question, made, *_), calls in pairs:
        if list(calls) != ([made] if made else []):
            print(f"    {question} -> {' '.join(map(str, calls)) or 'no call'}", file=sys.stderr)
    return sum(right) / len(right)


def calls_in(message):
    return list(map(ToolCall.of, message.get("tool_calls") or []))


with experiment(__doc__, model="HuggingFaceTB/SmolLM2-135M-Instruct", seed=0) as given:
    ws, rng = given.ws, random.Random(given.seed)
    train, test, later = conversations(0, 2, rng), conversations(1, 1, rng), conversations(0, 1, rng)
    load(ws, "agent", train, "train")
    load(ws, "agent", test, "test")
    load(ws, "exclaiming", later, "train", exclaiming)
    load(ws, "greeting", later, "train", greeting)
    load(ws, "careless", later, "train", greeting, skip_calls=True)
    shared = {"samples": 0, "validation_share": 0, "seed": given.seed, **given.settings}
    agent = ws.train("sft", model=given.model, dataset="agent", name="agent", add_tools=True, **shared).wait()
    print(f"SFT on {len(train)} conversations took {minutes(agent):.1f} minutes.\n")

    print("| Where | The right call, with its 95% interval | No call where none is needed |\n|---|---|---|")
    prompts = [with_tools(user_turn(question), TOOLS) for question, *_ in test]
    greedy = Sampling(temperature=0, max_new_tokens=64)
    answers = LanguageModel.load(str(agent._folder.model)).generate(prompts, greedy)
    shares = {"lab": score("The lab", test, [answer.calls for (answer,) in answers])}
    asked = [{"messages": user_turn(question), "tools": TOOLS} for question, *_ in test]
    with TemporaryDirectory() as scratch:
        folder = agent.save(Path(scratch, "gguf"), format="gguf")
        with runtimes.llama_server(folder / "model.gguf") as server:
            replies = [
                server.post("/v1/chat/completions", temperature=0, max_tokens=64, **one) for one in asked
            ]
        shares["llama-server"] = score(
            "llama-server", test, [calls_in(r["choices"][0]["message"]) for r in replies]
        )
        with runtimes.ollama() as ollama:
            ollama.create("agent", folder)
            options = {"temperature": 0, "num_predict": 64}
            replies = [ollama.post("/api/chat", model="agent", options=options, **one) for one in asked]
        shares["Ollama"] = score("Ollama", test, [calls_in(reply["message"]) for reply in replies])

    verdicts = {}
    for name, settings in LATER_RUNS.items():
        run = ws.train("sft", model=agent, name=name, **{"num_train_epochs": 2, **settings, **shared}).wait()
        verdicts[name] = verdict = ws.compare(run, agent, dataset="agent", scorer=warm, max_new_tokens=64)
        print(f"\n{name}: ship: {verdict.ship}. {verdict.ship_reason}")
        print(pd.DataFrame(verdict.checks)[["name", "before", "after", "passed"]].to_string(index=False))

    broke = [
        name for name, one in verdicts.items() for c in one.checks if c["name"] == "tools" and not c["passed"]
    ]
    conclude(
        {
            "80% of held-out calls are right in every runtime": min(shares.values()) >= 0.8,
            "only the careless run fails the check on tools": broke == ["careless"],
            "the careless run does not ship": verdicts["careless"].ship == "no",
            "the anchored run on tone ships": verdicts["anchored"].ship == "yes",
        }
    )
