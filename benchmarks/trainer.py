"""A decoder's tokens a second, beside `transformers`' `Trainer`: for all weights, and with LoRA by `peft`.

    python -m benchmarks.trainer [--model NAME] [--batch-size 8] [--updates 3]

Each contender is a process of its own. A figure is the median over the updates after the first, in the
processor's time on one thread.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

LENGTH = 128
OURS = {"ours": [], "ours with lora": ["--adaptations", "lora"]}
THEIRS = ["Trainer", "Trainer with LoRA"]


def time_ours(args: argparse.Namespace, ends: list[float]) -> None:
    from lpt_fairseq.files import USER_DIR
    from lpt_fairseq.flags import as_flags
    from lpt_fairseq.tasks.training import train

    flags = dict.fromkeys(["task", "criterion"], "lifelong_clm") | {
        "user_dir": USER_DIR,
        "arch": "lifelong_model",
        "finetune_from_model": args.work / "model/model.pt",
        "optimizer": "lifelong_adamw",
        "lr": 1e-4,
        "clip_norm": 1,
        "batch_size": args.batch_size,
        "max_update": args.updates + 1,
        "save_dir": args.work / "unused",
        "no_save": True,
        "disable_validation": True,
    }
    train(
        [str(args.work / "stream"), *as_flags(flags), *OURS[args.only]],
        lambda _: ends.append(time.process_time()),
    )


def time_trainer(args: argparse.Namespace, ends: list[float]) -> None:
    import torch
    import transformers

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.process_time())

    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    if "LoRA" in args.only:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    texts = [json.loads(line)["text"] for line in (args.work / "sympy.jsonl").read_text().splitlines()]
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(args.model).encode("\n".join(texts[:300])))
    examples = [{"input_ids": row, "labels": row} for row in ids.split(LENGTH - 2)[:-1]]
    settings = transformers.TrainingArguments(
        args.work / "unused",
        per_device_train_batch_size=args.batch_size,
        max_steps=args.updates + 1,
        save_strategy="no",
        use_cpu=True,
    )
    transformers.Trainer(model, settings, train_dataset=examples, callbacks=[Clock()]).train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--updates", type=int, default=3)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        ends: list[float] = []
        (time_ours if args.only in OURS else time_trainer)(args, ends)
        seconds = statistics.median(end - start for start, end in pairwise(ends))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"| {args.only} | {args.batch_size * (LENGTH - 2) / seconds:.0f} tokens/s | {peak:.1f} GB |")
        return

    from lpt_fairseq.cli import main as lpt
    from lpt_fairseq.demo.data import write_data

    with tempfile.TemporaryDirectory() as work:
        write_data(Path(work))
        lpt(["import", args.model, f"{work}/model"])
        lpt(
            [
                "prepare",
                f"{work}/sympy.jsonl",
                "--stream",
                f"{work}/stream",
                "--step",
                "a",
                "--model",
                f"{work}/model",
            ]
        )
        for pair in zip(OURS, THEIRS, strict=True):
            for contender in pair:
                command = [
                    sys.executable,
                    "-m",
                    "benchmarks.trainer",
                    *sys.argv[1:],
                    "--only",
                    contender,
                    "--work",
                    work,
                ]
                output = subprocess.check_output(
                    command, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
                )
                print(output.splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
