"""Does a saved model behave in llama-server and Ollama as it does in the lab?

It saves a finished run in each format and asks the dataset's first test prompts. For the demo's model:

    lab demo --workspace demo && python benchmarks/deployed.py --workspace demo
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import conclude, experiment

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import runtimes
import served

with (
    experiment(__doc__, run="demo-round-1", dataset="demo", prompts=20) as given,
    TemporaryDirectory() as scratch,
    runtimes.ollama() as ollama,
):
    run = given.ws.run(given.run)
    prompts = given.ws.dataset(given.dataset).prompts().query("split == 'test'")["prompt"][: given.prompts]
    expected = served.expected(run, list(prompts))
    found = {}
    for name, options in served.FORMATS.items():
        folder = run.save(Path(scratch, name), **options)
        if name != "hf":
            with runtimes.llama_server(folder / "model.gguf") as server:
                found["llama-server", name] = served.by_llama_server(server, expected)
        ollama.create(name, folder)
        found["Ollama", name] = served.by_ollama(ollama, name, expected)

total, ending = len(expected), sum(case.ends for case in expected)
print(f"In the lab, {ending} of {total} greedy answers stop by themselves.\n")
print(f"| Runtime | Format | Same prompt tokens | Stops by itself | Same first {served.FIRST} tokens |")
print("|---|---|---|---|---|")
for (runtime, name), counts in found.items():
    print(f"| {runtime} | {name} | " + " | ".join(f"{count} of {total}" for count in counts) + " |")
conclude(
    {
        "every prompt has the lab's tokens": all(counts.prompts == total for counts in found.values()),
        "as many answers stop as in the lab": all(counts.stopped >= ending for counts in found.values()),
        "in f16, llama-server begins 90% of answers as the lab does": (
            found["llama-server", "f16"].same_start >= 0.9 * total
        ),
    }
)
