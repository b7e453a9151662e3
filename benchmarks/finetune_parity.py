"""Fine-tuning through fairseq beside a plain `transformers` loop with the same settings.

    python benchmarks/finetune_parity.py --classification DIR --tagging DIR --multilabel DIR

The two sides share the examples and the metric. The plain one has its own tokenizer, batches, model,
loss and optimizer. A difference is within seed noise when Welch's test gives p above 0.05.
"""

import argparse
import copy
import logging
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from scipy.stats import ttest_ind

from lpt_fairseq.corpora.labelled.kinds import KINDS, check_metric
from lpt_fairseq.corpora.labelled.metrics import score
from lpt_fairseq.corpora.labelled.prepare import open_labelled, prepare_labelled
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.models.io.convert import import_model
from lpt_fairseq.tasks.downstream.finetune import finetune

BATCH_SIZE = 16
LENGTH = 512  # so that no sentence is windowed, which the plain loop can't do


class PlainLoop:
    def __init__(self, name, kind, data, seed):
        transformers.set_seed(seed)
        self.kind, self.data = kind, data
        self.index = {label: index for index, label in enumerate(data.labels)}
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        unit = "Token" if kind == "tagging" else "Sequence"
        auto = getattr(transformers, f"AutoModelFor{unit}Classification")
        self.model = auto.from_pretrained(name, num_labels=len(data.labels))
        if kind == "multilabel":  # one of our settings: each label starts at its log-odds
            output = getattr(self.model.classifier, "out_proj", self.model.classifier)
            output.bias.data = self.targets(data.splits["train"]).mean(0).logit()

    def targets(self, examples):
        return torch.tensor(
            [[float(label in example.labels) for label in self.index] for example in examples]
        )

    def logits(self, examples):
        """For each example, [1, labels] or, for tagging, [words, labels]."""
        tagging = self.kind == "tagging"
        texts = [[word or "[UNK]" for word in text] if tagging else text for text, *_ in examples]
        batch = self.tokenizer(
            texts,
            is_split_into_words=tagging,
            padding=True,
            truncation=True,
            max_length=LENGTH,
            return_tensors="pt",
        )
        logits = self.model(**batch).logits
        if not tagging:
            return logits.split(1)
        spans = [
            [batch.word_to_tokens(row, word) for word in range(len(text))] for row, text in enumerate(texts)
        ]
        return [logits[row, [span.start if span else 0 for span in words]] for row, words in enumerate(spans)]

    def loss(self, examples):
        logits = torch.cat(self.logits(examples))
        if self.kind == "multilabel":
            return torch.nn.BCEWithLogitsLoss(reduction="sum")(logits, self.targets(examples)) / len(examples)
        target = torch.tensor([self.index[label] for example in examples for label in example.labels])
        return torch.nn.CrossEntropyLoss()(logits, target)

    @torch.no_grad()
    def evaluate(self, split):
        self.model.eval()
        examples = sorted(self.data.splits[split], key=lambda example: len(example.text))
        logits = [row for i in range(0, len(examples), 32) for row in self.logits(examples[i : i + 32])]
        outputs = [(row[0] if self.kind == "multilabel" else row.argmax(-1)).tolist() for row in logits]
        return score(self.kind, self.data.labels, examples, outputs)[check_metric(self.kind)]

    def test_score(self, lr, epochs):
        parameters = list(self.model.parameters())
        optimizer = torch.optim.AdamW(
            parameters, lr, betas=(0.9, 0.98), eps=1e-6, weight_decay=0.01, fused=True
        )
        loader = torch.utils.data.DataLoader(
            self.data.splits["train"], BATCH_SIZE, shuffle=True, collate_fn=list
        )
        best, best_weights = -1, None
        for _ in range(epochs):
            self.model.train()
            for examples in loader:
                optimizer.zero_grad()
                self.loss(examples).backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1)
                optimizer.step()
            if (dev := self.evaluate("dev")) >= best:
                best, best_weights = dev, copy.deepcopy(self.model.state_dict())
        self.model.load_state_dict(best_weights)
        return self.evaluate("test")


def compare(args, kind, model, folder):
    source = LabelledSource(getattr(args, kind), kind, train_size=args.train_size)
    baseline = prepare_labelled(source, folder / "data")["baseline"]["scores"]
    data, metric = open_labelled(LabelledSource(folder / "data", kind)), check_metric(kind)
    options = {"lr": args.lr, "max_epoch": args.epochs, "batch_size": BATCH_SIZE, "patience": 0}
    options["tokens_per_sample"] = LENGTH

    def ours(seed):
        return finetune(folder / "data", model, folder, kind=kind, seed=seed, options=options)["test"][metric]

    def plain(seed):
        return PlainLoop(args.model, kind, data, seed).test_score(args.lr, args.epochs)

    scores, cells = [], []
    for side in (ours, plain):
        start = time.process_time()
        scores.append([side(seed) for seed in range(1, args.seeds + 1)])
        seconds = (time.process_time() - start) / args.seeds
        cells += [f"{statistics.mean(scores[-1]):.1f} ± {statistics.stdev(scores[-1]):.1f}", f"{seconds:.1f}"]
    p = ttest_ind(*scores, equal_var=False).pvalue
    print("", kind, metric, f"{baseline[metric]:.1f}", *cells, f"{p:.2f}", "", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for kind in KINDS:
        parser.add_argument(f"--{kind}", type=Path, metavar="DIR", help=f"a {kind} set")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--train-size", type=int, default=500)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=5e-4)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    kinds = [kind for kind in KINDS if getattr(args, kind)]
    if not kinds or args.seeds < 2:
        parser.error("name at least one labelled set, and use at least two seeds")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()

    print(" | kind | metric | baseline | ours | CPU s a run | transformers | CPU s a run | p |")
    print(" |" + "---|" * 8)
    with TemporaryDirectory() as scratch:
        import_model(args.model, Path(scratch) / "model")
        for kind in kinds:
            compare(args, kind, Path(scratch) / "model", Path(scratch) / kind)


if __name__ == "__main__":
    main()
