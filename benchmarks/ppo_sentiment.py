"""PPO teaches distilgpt2 to continue the opening of a film review happily, rewarded by an SST-2 classifier.

Settings are the defaults, but for the task's length of 16 tokens.
It is measured on the test openings.
"""

from statistics import fmean

from harness import conclude, experiment, minutes, sample_with_kl
from lab.analysis import variety
from lab.load import load_scorer
from lab.scoring.builtin import SENTIMENT_MODEL
from lab.types import user_turn

MODEL = "distilbert/distilgpt2"
REWARD = f"reward:{SENTIMENT_MODEL}?label=POSITIVE"
TOKENS = 16
SAMPLES = 2

with experiment(__doc__, "Openings of reviews, one per line.", stage="ppo") as given:
    data = given.ws.import_file(given.path, "openings")
    settings = {"reward": REWARD, "max_completion_length": TOKENS, **given.settings}
    run = given.ws.train(given.stage, model=MODEL, dataset="openings", **settings).wait()
    unseen = data.prompts().query("split == 'test'")["prompt"].tolist() * SAMPLES
    scorer = load_scorer(given.ws.path, REWARD)
    for name, source in {"before": MODEL, "after": str(run._folder.model)}.items():
        answers, kl = sample_with_kl(source, MODEL, unseen, TOKENS)
        positive = fmean(scorer.score([user_turn(opening) for opening in unseen], answers))
        described = ", ".join(f"{key} {value:.2f}" for key, value in variety.describe(answers).items())
        print(f"{name}: P(positive) {positive:.3f} at KL {kl:.2f} on {len(unseen)} answers; {described}")
        for opening, answer in list(zip(unseen, answers, strict=True))[:4]:
            print(f"    {opening}|{answer.text!r}")
    print(*run.to_dict()["notes"], sep="\n")
    found = [diagnosis.name for diagnosis in run.diagnoses()]
    print(f"{run.summary['rollouts']:.0f} rollouts in {minutes(run):.1f} minutes; diagnoses: {found}")
    conclude(
        {"P(positive) of 0.85 or more": positive >= 0.85, "KL of 8 or less": kl <= 8, "healthy": not found}
    )
