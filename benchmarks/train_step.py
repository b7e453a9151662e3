"""Training speed and peak memory: ours, stock fairseq and `transformers`, on the same model and text.

    python benchmarks/train_step.py MODEL CORPUS [--clean tweets] [--batch-size 32] [--device cuda]

Each contender is a process of its own, and they take turns for several rounds. An update is timed from
one log line to the next, so loading, masking, clipping and the optimizer all count. Use an idle machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from rich.console import Console
from rich.table import Table

from lpt_fairseq.data.masked_lm import MaskedLM
from lpt_fairseq.data.shards import shard_files
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.files import USER_DIR

LENGTH = 128
# Stock fairseq needs these two to read a checkpoint on torch 2.6+, and to keep tweets apart on NumPy 2.
STOCK = (
    "import argparse, types, numpy, torch; torch.serialization.add_safe_globals([argparse.Namespace]); "
    "numpy.compat = types.SimpleNamespace(long=int); from fairseq_cli.train import cli_main; cli_main()"
)
OURS = ("lifelong_mlm", "mlm_logit_kd", "mlm_rep_kd", "mlm_contrastive_kd")
USUAL = (*OURS, "transformers", "transformers_logit_kd")
FOR_GPUS = ("graphs", "graphs_logit_kd", "transformers_compiled")
# A timed run is too short to compile by itself.
COMPILING = (
    "from fairseq_cli.train import cli_main; from lpt_fairseq.tasks import graphs; "
    "graphs.MICRO_BATCHES_TO_COMPILE = 0; cli_main()"
)


@dataclass
class Timings:
    speeds: list[float] = field(default_factory=list)  # real tokens a second, of each update
    tokens: list[float] = field(default_factory=list)
    peak_gb: float = 0


def commands(args, work: Path) -> dict[str, list]:
    from lpt_fairseq.models.checkpoint import SIZE_OPTIONS, write_checkpoint
    from lpt_fairseq.models.store import read_checkpoint

    step, start = open_step(work / "stream"), work / "start.pt"
    description, weights = read_checkpoint(work / "model")
    objective = description.traits.objective
    sizes = replace(description.sizes, norm_eps=1e-5)  # so that stock fairseq takes a BERT too
    write_checkpoint(start, replace(description, sizes=sizes), weights)
    (work / "bin").mkdir()
    (work / "bin/dict.txt").symlink_to(step.dictionary)
    for path in shard_files(step.train[0].prefix):
        (work / f"bin/train{path.suffix}").symlink_to(path)

    updates, on_cpu = args.warm_up + args.updates, args.device == "cpu"
    common = ["--finetune-from-model", start, "--tokens-per-sample", LENGTH, "--batch-size", args.batch_size]
    common += ["--lr", 1e-4, "--clip-norm", 1, "--max-update", updates, "--distributed-world-size", 1]
    common += ["--adam-betas", "(0.9, 0.98)", "--adam-eps", 1e-6, "--weight-decay", 0.01]
    common += ["--no-save", "--save-dir", work, "--disable-validation", "--log-format", "json"]
    common += [
        "--update-freq",
        args.update_freq,
        "--log-interval",
        1,
        *(["--cpu", "--num-workers", 0] if on_cpu else []),
    ]

    stock = [sys.executable, "-c", STOCK, work / "bin", *common, "--task", "masked_lm", "--arch", "roberta"]
    stock += ["--criterion", "masked_lm", "--optimizer", "adam", *([] if on_cpu else ["--fp16"])]
    stock += ["--sample-break-mode", "none" if step.examples == "packed" else "eos"]
    stock += ["--shorten-method", "truncate"] * (step.examples != "packed")
    for size, option in SIZE_OPTIONS.items():
        stock += ["--" + option.replace("_", "-"), getattr(sizes, size)]

    ours = [work / "stream", *common, "--user-dir", USER_DIR, "--teacher", start]
    ours += ["--compile-layers"] * args.compile
    ours += ["--task", f"lifelong_{objective}", "--arch", "lifelong_model", "--optimizer", "lifelong_adamw"]
    fairseq_train = Path(sys.executable).with_name("fairseq-train")
    graphs = [
        *([sys.executable, "-c", COMPILING] if args.compile_graphs else [fairseq_train]),
        *ours,
        "--cuda-graphs",
    ]
    profile = [sys.executable, Path(__file__).with_name("profile_step.py"), args.warm_up, args.updates]
    profile += [*["--compile"] * args.compile_graphs, *ours]
    plain = [sys.executable, Path(__file__).with_name("transformers_step.py"), args.model, objective]
    plain += [work / "stream", args.batch_size, args.update_freq, updates, args.device]
    return {
        "stock": stock,
        **{criterion: [fairseq_train, *ours, "--criterion", criterion] for criterion in OURS},
        "graphs": [*graphs, "--criterion", "lifelong_mlm"],
        "graphs_logit_kd": [*graphs, "--criterion", "mlm_logit_kd"],
        "transformers": plain,
        "transformers_compiled": [*plain, "compile"],
        "transformers_logit_kd": [*plain, "distill"],
        "profile": [*profile, "--criterion", "lifelong_mlm", "--cuda-graphs"],
    }


def measure(command: list, warm_up: int, timings: Timings) -> None:
    env = os.environ | {"PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env
    )
    output, ends = [], []
    for line in process.stdout:
        output.append(line)
        if "train_inner | {" in line:
            ends.append(time.perf_counter())
            if len(ends) > warm_up:
                timings.tokens.append(float(json.loads(line[line.index("{") :])["wpb"]))
                timings.speeds.append(timings.tokens[-1] / (ends[-1] - ends[-2]))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("".join(output[-20:]))
    timings.peak_gb = max(timings.peak_gb, usage.ru_maxrss * 1024 / 1e9)


def peak_flops(device: str) -> float:
    """The best rate of a large matrix product, in the precision that training uses."""
    import torch

    from lpt_fairseq.models.kernels import product

    size, dtype = (2048, torch.float32) if device == "cpu" else (8192, torch.bfloat16)
    x, seconds = torch.randn(size, size, device=device, dtype=dtype), []
    for multiply in (torch.matmul, product) * 8:
        start = time.perf_counter()
        float(multiply(x, x)[0, 0])
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def loader_speed(stream: Path) -> float:
    """Tokens a second that one process reads, masks and pads, in micro-batches of 128 examples."""
    from lpt_fairseq.data.loading import MicroBatches
    from lpt_fairseq.data.replay import ReplayMix
    from lpt_fairseq.data.vocabulary import Vocabulary

    step = open_step(stream)
    mix = ReplayMix(step, None, length=LENGTH, every=0, seed=1)
    batches, start = (
        MicroBatches(mix, MaskedLM(Vocabulary.read(step.dictionary)), 128, 1),
        time.perf_counter(),
    )
    return sum(batches[number]["ntokens"] for number in range(300)) / (time.perf_counter() - start)


def flops_per_token(model: Path, length: float, teacher: bool) -> float:
    """The matrix products of an update as stock RoBERTa does it, with the LM head at masked tokens only."""
    from lpt_fairseq.models.store import read_checkpoint

    description, _ = read_checkpoint(model)
    sizes = description.sizes
    layers = sizes.layers * sizes.width * (4 * sizes.width + 2 * sizes.ffn_width + 2 * length)
    head = 0.15 * sizes.width * (sizes.width + description.vocabulary_size)
    return 2 * (layers + head) * (3 + teacher)


def main() -> None:
    from lpt_fairseq.models.store import read_checkpoint

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a hub name or a Hugging Face folder")
    parser.add_argument("corpus")
    parser.add_argument("--clean", choices=["tweets"])
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--update-freq", type=int, default=1, help="micro-batches in an update")
    parser.add_argument("--warm-up", type=int, default=1, help="updates before the timed ones")
    parser.add_argument("--updates", type=int, default=12, help="timed in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--compile", action="store_true", help="pass --compile-layers to ours")
    parser.add_argument(
        "--compile-graphs", action="store_true", help="the graphs' layers and loss, as in a long job"
    )
    parser.add_argument("--profile", action="store_true", help="show where our time goes")
    parser.add_argument("--only", nargs="+", choices=USUAL + FOR_GPUS, default=USUAL)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        work, lpt = Path(folder), [sys.executable, "-m", "lpt_fairseq"]
        subprocess.run([*lpt, "import", args.model, work / "model"], check=True)
        prepare = ["prepare", args.corpus, "--stream", work / "stream", "--step", "one"]
        prepare += ["--model", work / "model"]
        subprocess.run([*lpt, *prepare, *(["--clean", args.clean] if args.clean else [])], check=True)
        command = commands(args, work)
        # Stock fairseq has RoBERTa alone, and only there do we know the products that an update needs.
        is_roberta = read_checkpoint(work / "model")[0].traits.own_encoder
        baseline = "stock" if is_roberta else "transformers"
        results = {name: Timings() for name in (baseline, *args.only)}
        for _ in range(args.rounds):
            for name, timings in results.items():
                measure(command[name], args.warm_up, timings)
        if args.profile:
            subprocess.run(list(map(str, command["profile"])), check=True)

        peak, loader = peak_flops(args.device), loader_speed(work / "stream")
        table = Table("", "tokens/s", "quartiles", f"x {baseline}", "peak host GB", "of floor", box=None)
        for name, timings in results.items():
            low, median, high = statistics.quantiles(timings.speeds)
            ratio = median / statistics.median(results[baseline].speeds)
            length = statistics.mean(timings.tokens) / args.batch_size / args.update_freq
            share = median * flops_per_token(work / "model", length, "_kd" in name) / peak
            cells = f"{median:,.0f}", f"{low:,.0f}-{high:,.0f}", f"{ratio:.2f}", f"{timings.peak_gb:.2f}"
            table.add_row(name, *cells, f"{share:.0%}" if is_roberta else "")
    Console(width=100).print(table, f"Matrix products peak at {peak / 1e9:,.0f} GFLOP/s.")
    print(f"One process of our loader gives {loader:,.0f} tokens a second.")


if __name__ == "__main__":
    main()
