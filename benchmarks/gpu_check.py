"""All that needs a GPU, in 20 minutes and one report. `make gpu-check` calls this.

    python -m benchmarks.gpu_check [--model NAME] [--corpus FILE] [--tweets FILE] [--device cpu]

It needs no network once the model, and SmolLM2-135M-Instruct's tokenizer, are in the hub's cache.
On a CPU the batches are small.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from lpt_fairseq.demo.data import write_data

HERE = Path(__file__).parent


def parts(args: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, list]]:
    """Python's arguments for each part. Correctness comes first, in case the time runs out."""
    on_gpu = args.device == "cuda"
    corpus = args.corpus or scratch / "sympy.jsonl"
    graphs = ["graphs", "graphs_logit_kd"]

    def benchmark(text: Path, size: int, *more: object) -> list:
        sizes = ["--batch-size", size if on_gpu else 4, "--rounds", 1, "--device", args.device]
        return [HERE / "train_step.py", args.model, text, *sizes, *more]

    yield "The machine", ["-m", "lpt_fairseq", "doctor"]
    yield (
        "The GPU tests",
        ["-m", "pytest", "-q", "-m", "gpu", "-n", 4 if on_gpu else 0, HERE.parent / "tests/tasks"],
    )
    yield "Every method and backbone, and a kill", ["-m", "benchmarks.short_runs", args.device]
    for title, settings in {"all weights": [], "lora": ["adaptations=[lora]"]}.items():
        if on_gpu:
            large_model = [HERE / "large.py", scratch / "large", "--model", "1.7B", "--run", title]
            yield f"Two steps of 1.7B weights: {title}", [*large_model, "train.batch_size=4", *settings]
    large = [
        "--update-freq",
        16 if on_gpu else 2,
        "--updates",
        3,
        "--profile",
        *["--compile-graphs"] * on_gpu,
    ]
    rivals = ["lifelong_mlm", *graphs, "transformers", *["transformers_compiled"] * on_gpu]
    yield "Large updates", benchmark(corpus, 128, *large, "--only", *rivals)
    small = [
        "--warm-up",
        30 if on_gpu else 1,
        "--updates",
        30 if on_gpu else 3,
        "--only",
        "lifelong_mlm",
        "graphs",
    ]
    yield "Small updates", benchmark(corpus, 32, *small)
    if args.tweets:
        yield "Tweets", benchmark(args.tweets, 128, "--clean", "tweets", "--update-freq", 16, *small)


def attempt(arguments: list, seconds: float) -> tuple[str, str]:
    """The outcome in a word or two, and what was printed."""
    if seconds <= 0:
        return "NO TIME LEFT", ""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return "OUT OF TIME", process.communicate()[0]
    return "FAILED" if process.returncode else "passed", output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--corpus", type=Path, help="by default, SymPy's documentation")
    parser.add_argument("--tweets", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.md"))
    args = parser.parse_args()
    deadline = time.monotonic() + 60 * args.minutes
    if args.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU, and `lpt doctor` says why. To try this on a CPU, pass --device cpu.")

    report, outcomes = "# GPU check\n", []
    with tempfile.TemporaryDirectory() as scratch:
        if not args.corpus:
            write_data(Path(scratch))
        for title, arguments in parts(args, Path(scratch)):
            began = time.monotonic()
            outcome, output = attempt(arguments, deadline - began)
            heading = f"{title}: {outcome}, {time.monotonic() - began:.0f} s"
            print(heading, flush=True)
            outcomes.append(outcome)
            report += f"\n## {heading}\n\n```\n{output}```\n"
            args.out.write_text(report, encoding="utf-8")
    print(f"The report is {args.out}.")
    return 0 if set(outcomes) == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
