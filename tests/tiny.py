"""Tiny models, tokenizers and datasets that tests build for themselves."""

import itertools
import random
import time
from pathlib import Path

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ m['role'] + '\n' + m['content'] + eos_token + '\n' }}{% endfor %}"
    "{{ 'assistant\n' if add_generation_prompt else '' }}"
)
GOOD = ["warm", "kind", "bright", "lovely"]
BAD = ["cold", "rude", "dull", "awful"]
THINGS = ["tea", "rain", "music", "bread", "dogs", "trains", "books", "snow", "maps", "boats"]
ASKS = ["Describe", "Tell me about", "What about", "Talk about", "Think of", "Write on"]
PROMPTS = [f"{ask} {thing}" for ask, thing in itertools.product(ASKS, THINGS)]


def kindness(prompts, completions, **kwargs):
    return [sum(map(text.count, GOOD)) - sum(map(text.count, BAD)) for text in completions]


def on_topic(prompts, completions, thing):
    """Fails unless each prompt comes with its own value from `add_columns`. It gives tea no score."""
    assert thing == [prompt.split()[-1] for prompt in prompts]
    return [None if own == "tea" else len(text) for text, own in zip(completions, thing, strict=True)]


def sentence(rng, words):
    return "It is " + " and ".join(rng.choices(words, k=rng.randint(1, 3)))


def tokenizer(chat=True):
    """Byte-level, so it spells anything. Its pad is its end token, which is the hard case."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    rng = random.Random(0)
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    corpus = PROMPTS + [sentence(rng, GOOD + BAD) for _ in range(100)] + ["user\nassistant\n"] * 20
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(corpus, trainer)
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=TEMPLATE if chat else None,
    )


def save_model(path, kind="llama", chat=True, **changes):
    """A random two-layer causal model of any architecture."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    words = tokenizer(chat)
    shape = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
    }
    if kind != "gpt2":
        shape |= {"intermediate_size": 64, "num_key_value_heads": 2}
    ids = {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    # Wide initial weights make the output depend on its context, as a trained model's does.
    config = AutoConfig.for_model(kind, **{**shape, **ids, "initializer_range": 0.1, **changes})
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(path)
    words.save_pretrained(path)
    return str(path)


def save_encoder(path, labels=None):
    """A random BERT with a tokenizer of its own, and with `labels`, a classification head."""
    import torch
    from transformers import BertConfig, BertForSequenceClassification, BertModel, BertTokenizer

    known = " ".join([*GOOD, *BAD, *THINGS, *ASKS, "it is and"]).lower().split()
    letters = [prefix + letter for prefix in ("", "##") for letter in "abcdefghijklmnopqrstuvwxyz"]
    vocab = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *known, *letters])
    config = BertConfig(
        vocab_size=len(vocab),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=64,
        max_position_embeddings=128,
        initializer_range=0.1,
        id2label=dict(enumerate(labels or ["A", "B"])),
    )
    torch.manual_seed(0)
    (BertForSequenceClassification if labels else BertModel)(config).save_pretrained(path)
    BertTokenizer(vocab={word: index for index, word in enumerate(vocab)}).save_pretrained(path)
    return str(path)


def add_votes(ws, name="taste", responses=2):
    """Sixty prompts whose kind and unkind responses are ranked by `kindness`."""
    from lab.store import datasets
    from lab.types import Answer, user_turn

    rng = random.Random(0)
    with ws._db.transaction():
        dataset = datasets.ensure(ws._db, name)
        for text in PROMPTS:
            prompt, _ = datasets.add_prompt(ws._db, dataset.id, user_turn(text))
            for index in range(responses):
                answer = Answer(sentence(rng, BAD if index % 2 else GOOD))
                datasets.add_response(ws._db, prompt.id, answer, "import")
    ws.dataset(name).judge(kindness)
    return ws.dataset(name)


def add_columns(ws, name="taste"):
    from lab.data.importing import add_items
    from lab.store.intake import Entry
    from lab.types import user_turn

    add_items(ws._db, name, [Entry(user_turn(text), columns={"thing": text.split()[-1]}) for text in PROMPTS])


def add_text(ws, name="taste", sentences=300):
    from lab.data.importing import add_items
    from lab.store.intake import Document

    rng = random.Random(0)
    texts = [f"{rng.choice(PROMPTS)}. {sentence(rng, GOOD + BAD)}." for _ in range(sentences)]
    add_items(ws._db, name, map(Document, texts))


def add_rows(ws, name, rows, **options):
    import pandas as pd

    return ws.import_file(pd.DataFrame(rows), name, **{"split": "train", **options})


def full_strength(stage):
    """A random model has nothing to harm, so a search for its strength would only take time."""
    return {"strength": 1} if stage in ("dpo", "kto", "ppo", "grpo") else {}


def series(run, metric):
    return [point.values[metric] for point in run._folder.metrics.read() if metric in point.values]


def weights(run):
    from safetensors.torch import load_file

    return load_file(whole(run) / "model.safetensors")


def whole(run):
    """The folder of its model, with any adapter merged in."""
    from lab.inference.references import local
    from lab.load import locate

    return Path(locate(local(run._folder.root, run.name), whole=True))


def until(condition, seconds=240):
    """Only a failure waits this long."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.05)
    return value
