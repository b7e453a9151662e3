"""The peak memory of a second default update, beside the dry run's figure. docs/large.md has the results.

    python benchmarks/large.py OUT --model HuggingFaceTB/SmolLM2-135M-Instruct train.batch_size=4
    python benchmarks/large.py OUT --model 1.7B train.batch_size=1 train.tokens_per_sample=256

`1.7B` stands for random weights of SmolLM2-1.7B's shape, in bfloat16. Other words are settings.
The peak is the largest resident size of any one process, mapped files included, from import to export.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPE = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 24,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "head_dim": 64,
}
SHORT = ["updates=2", "train.laplace_examples=2", "own_sample={protecting: 2, judging: 6}"]
NEVER_REJECTED = ["gate={min_gain: -100, max_forgetting: 100, max_drift: 100, max_end_of_turn: 100}"]


def write_random_model(folder: Path) -> None:
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(SMOL, **SHAPE)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.data.fill_(1)
        else:  # drawing each number would take minutes
            weight.data.copy_(0.02 * torch.randn(len(weight), 64) @ torch.randn(64, weight.shape[1]) / 8)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)


def write_text(file: Path, first: int, documents: int) -> Path:
    """Sentences of Python's own help."""
    from pydoc_data.topics import topics

    sentences = dict.fromkeys(
        re.findall(r"[A-Z][a-z ,]{50,90}\.", " ".join(" ".join(topics.values()).split()))
    )
    file.write_text(
        "".join(json.dumps({"text": text}) + "\n" for text in list(sentences)[first : first + documents])
    )
    return file


def peaks_of(command: list[str]) -> dict[str, float]:
    """In GB, by the job that the process logs to."""
    process = subprocess.Popen(command)
    peaks: dict[str, float] = {}
    while process.poll() is None:
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                if not descends_from(int(folder.name), process.pid):
                    continue
                log = (folder / "fd/1").resolve()
                job = f"{log.parent.name.rpartition('-')[0]} {log.stem}" if "jobs" in log.parts else "lpt"
                peak = re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())
            except OSError:  # it has ended
                continue
            if peak:
                peaks[job] = max(peaks.get(job, 0), round(int(peak[1]) * 1024 / 1e9, 2))
        time.sleep(0.3)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return peaks


def descends_from(process: int, ancestor: int) -> bool:
    while process > 1 and process != ancestor:
        process = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
    return process == ancestor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--run", default="run", help="its folder in OUT")
    parser.add_argument("--documents", type=int, default=60, help="of each update, one sentence each")
    parser.add_argument("settings", nargs="*")
    args = parser.parse_intermixed_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = args.model
    if model == "1.7B":
        model = args.out / "model"
        if not model.exists():
            write_random_model(model)

    for number in (1, 2):
        text = write_text(args.out / f"{number}.jsonl", number * args.documents, args.documents)
        command = [sys.executable, "-m", "lpt_fairseq", "update", args.out / args.run, text, "--step", number]
        command += ["--model", model, *SHORT, *NEVER_REJECTED, *args.settings]
        command = list(map(str, command))
        planned = json.loads(
            subprocess.check_output([*command, "--dry-run", "--json"], stderr=subprocess.DEVNULL)
        )
        peaks = peaks_of(command)
        print(f"\nUpdate {number}: {planned['settings'].get('training')}")
        print(f"Planned {planned['memory_bytes'] / 1e9:.2f} GB. The peaks: {peaks}", flush=True)
    for done in sorted((args.out / args.run).glob("jobs/train-*/done.json")):
        result = json.loads(done.read_text())
        print(
            f"On {result['device']}, {done.parent.name} peaked at {result['peak_memory_bytes'] / 1e9:.2f} GB."
        )
    export = [
        sys.executable,
        "-m",
        "lpt_fairseq",
        "export",
        str(args.out / args.run),
        str(args.out / "export"),
    ]
    print(f"The export's peak: {peaks_of(export)}")


if __name__ == "__main__":
    main()
