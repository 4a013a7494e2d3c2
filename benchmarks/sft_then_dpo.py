"""SFT and then DPO of a base model. DPO starts at ln 2 if its reference is the SFT model."""

import json
import math

import pandas as pd

from harness import conclude, experiment, minutes, series

ABOUT_DATA = "A JSON list with instruction, input, output, chosen and rejected."

with experiment(__doc__, ABOUT_DATA, model="HuggingFaceTB/SmolLM2-135M", rows=240) as given:
    rows = pd.DataFrame(json.loads(given.path.read_text(encoding="utf-8"))[: given.rows])
    given.ws.import_file(rows[["instruction", "input", "output"]], "answers", split="train")
    given.ws.import_file(rows[["instruction", "input", "chosen", "rejected"]], "pairs", split="train")
    sft = given.ws.train("sft", model=given.model, dataset="answers", **given.settings).wait()
    first, *_, last = series(sft, "eval_loss")
    print(f"SFT: validation loss {first:.3f} to {last:.3f} in {minutes(sft):.1f} minutes")
    print(sft.samples().tail(2)[["prompt", "text", "ended"]].to_dict("records"))
    settings = {"recipe": "standard", "strength": 1, **given.settings}
    dpo = given.ws.train("dpo", model=sft, dataset="pairs", **settings).wait()
    start, accuracy = series(dpo, "loss")[0], dpo.summary["eval_rewards/accuracies"]
    held = dpo._folder.spec().data.validation
    print(
        f"DPO: first loss {start:.5f}, accuracy {accuracy:.3f} on {held} pairs, in {minutes(dpo):.1f} minutes"
    )
    conclude({"DPO starts at ln 2": abs(start - math.log(2)) < 1e-3, "accuracy of 0.8": accuracy >= 0.8})
