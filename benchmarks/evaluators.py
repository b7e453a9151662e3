"""Our evaluators beside lm-eval and sentence-transformers: the same items, their scores and processor time.

    python -m benchmarks.evaluators DATA [--items 300]

DATA has abilities/lambada, abilities/arc_easy and abilities/piqa as `cloze` and `choices` read them,
and retrieval/cisi in BEIR's layout. lm-eval runs its own task files, with only their data set replaced.
Times leave out the imports and the first loading of each model.
"""

import argparse
import csv
import gzip
import json
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import lm_eval
import numpy as np
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.evaluation.kinds import evaluator_of
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.models.io.convert import import_model


def as_lambada(item):
    return {"text": f"{item['context']} {item['answer']}"}


def as_arc(item):
    letters = list("ABCDE"[: len(item["choices"])])
    choices = {"text": item["choices"], "label": letters}
    return {"question": item["question"], "choices": choices, "answerKey": letters[item["label"]]}


def as_piqa(item):
    first, second = item["choices"]
    return {"goal": item["question"], "sol1": first, "sol2": second, "label": item["label"]}


TASKS = {  # our file and kind; lm-eval's file, and an item as its data set has it
    "LAMBADA": ("lambada/test.jsonl.gz", "cloze", "lambada/lambada_openai.yaml", as_lambada),
    "ARC-Easy": ("arc_easy/test.jsonl.gz", "choices", "arc/arc_easy.yaml", as_arc),
    "PIQA": ("piqa/validation.jsonl.gz", "choices", "piqa/piqa.yaml", as_piqa),
}
METRICS = {"accuracy": "acc", "accuracy_by_length": "acc_norm"}


def json_lines(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def timed(work, *arguments, **options):
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def opened(name, folder):
    import_model(name, folder)
    model = ScoredModel(folder / "model.pt")
    _ = model.backbone, model.tokenizer
    return model


def ours(kind, model, path, count=None):
    evaluator = evaluator_of(kind)()
    return evaluator.measure(model, evaluator.read_set(Source(expand([path], Path())), None, count))


def local_task(file, records, scratch):
    data, task = scratch / f"{Path(file).stem}.jsonl", scratch / Path(file).name
    data.write_text("".join(json.dumps(record) + "\n" for record in records))
    files = {"data_files": {"test": str(data)}, "cache_dir": str(scratch / "cache")}
    settings = {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": files, "num_fewshot": 0}
    splits = {"test_split": "test", "validation_split": None, "training_split": None}
    included = Path(lm_eval.__file__).parent / "tasks" / file
    task.write_text(json.dumps({"include": str(included), **settings, **splits}))
    return TaskManager(include_defaults=False).load([str(task)])


def compare_decoder(args, scratch):
    model = opened(args.decoder, scratch / "decoder")
    reference = HFLM(args.decoder, dtype="float32", device="cpu", batch_size=args.batch_size)
    for name, (file, kind, task_file, convert) in TASKS.items():
        path = args.data / "abilities" / file
        task = local_task(task_file, map(convert, json_lines(path)[: args.items]), scratch)
        found, their_seconds = timed(evaluate, reference, task, bootstrap_iters=0)
        (rows,) = found["samples"].values()
        values, our_seconds = timed(ours, kind, model, path, args.items)
        for metric in filter(values.__contains__, METRICS):
            theirs = 100 * np.array([row[METRICS[metric]] for row in rows])
            differing = np.count_nonzero(theirs != values[metric].totals)
            figures = f"{values[metric].mean:.2f} | {theirs.mean():.2f} | {differing} of {len(rows)}"
            print(f"| {name}, {metric} | {figures} | {our_seconds:.1f} | {their_seconds:.1f} |", flush=True)


def compare_embedder(args, scratch):
    folder = args.data / "retrieval/cisi"
    queries = {query["_id"]: query["text"] for query in json_lines(folder / "queries.jsonl.gz")}
    corpus = {row["_id"]: f"{row['title']} {row['text']}" for row in json_lines(folder / "corpus.jsonl.gz")}
    relevant = defaultdict(set)
    for row in csv.DictReader((folder / "qrels/test.tsv").read_text().splitlines(), delimiter="\t"):
        relevant[row["query-id"]].add(row["corpus-id"])

    reference = InformationRetrievalEvaluator(queries, corpus, relevant, write_csv=False)
    found, their_seconds = timed(reference, SentenceTransformer(args.embedder, device="cpu"))
    values, our_seconds = timed(ours, "retrieval", opened(args.embedder, scratch / "embedder"), folder)
    figures = f"{values['ndcg_at_10'].mean:.4f} | {100 * found['cosine_ndcg@10']:.4f} |"
    print(f"| CISI, ndcg_at_10 | {figures} | {our_seconds:.1f} | {their_seconds:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--items", type=int, default=300, help="of each of the decoder's sets")
    parser.add_argument("--decoder", default="EleutherAI/pythia-14m", help="or none")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2", help="or none")
    parser.add_argument("--batch-size", type=int, default=8, help="lm-eval's")
    args = parser.parse_args()

    print("| Set | Ours | Theirs | Items that differ | Our seconds | Theirs |\n|---|--:|--:|--:|--:|--:|")
    with TemporaryDirectory() as scratch:
        if args.decoder != "none":
            compare_decoder(args, Path(scratch))
        if args.embedder != "none":
            compare_embedder(args, Path(scratch))


if __name__ == "__main__":
    main()
