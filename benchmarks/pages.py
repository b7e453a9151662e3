"""What becomes of a manual's pages. OLD and NEW are folders of its Markdown at two dates. Linux only.

python benchmarks/pages.py changes OLD NEW          what two steps hold, beside what `diff` shows
python benchmarks/pages.py readers OLD FOLDER...    each FOLDER has OLD's pages as HTML, PDF or Word
python benchmarks/pages.py scale OLD NEW            both steps again, with many copies of the pages
"""

import argparse
import difflib
import itertools
import os
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import tokenizers
from huggingface_hub import hf_hub_download

from lpt_fairseq.corpora.changes import History, Page
from lpt_fairseq.corpora.documents import documents
from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.show import decoded
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.data.stream import Step, open_step
from lpt_fairseq.data.tokenizers.huggingface import write_huggingface_tokenizer
from lpt_fairseq.files import remove

ANOTHER_FORMAT = 0  # than Markdown's
CODE_BLOCK = re.compile(r"^( *)```[^\n]*\n(.*?)\n\1```", re.MULTILINE | re.DOTALL)
# Front matter, comments, the targets of links, and fences.
NOT_SHOWN = re.compile(r"\A---\n(?s:.*?)\n---\n|<!--(?s:.*?)-->|(?<=\])\([^)\s]*\)|^ *```.*", re.MULTILINE)


def pages_in(folder: Path) -> dict[Path, str]:
    files = sorted(folder.rglob("*.md"))
    return {file.relative_to(folder): file.read_text(encoding="utf-8") for file in files}


def write_tokenizer(folder: Path) -> None:
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download("FacebookAI/roberta-base", "tokenizer.json"))
    special_ids = {"bos": 0, "pad": 1, "eos": 2, "unk": 3, "mask": 50264}
    write_huggingface_tokenizer(folder, tokenizer, special_ids, 50265)


def prepared(files: list[Path], scratch: Path, name: str, *others: Step) -> Step:
    return prepare_step(Source(files), scratch / name, name, scratch / "tokenizer", others, workers=1)


def flat(*texts: str) -> str:
    return " ".join(" ".join(texts).split())


def training_text(step: Step) -> str:
    return flat(*decoded(step, "train"))


def changes(old: Path, new: Path, scratch: Path) -> None:
    old_pages, new_pages = pages_in(old), pages_in(new)
    first = prepared([old / name for name in old_pages], scratch, "first")
    second = prepared([new / name for name in new_pages], scratch, "second", first)
    trained_first, trained_second = training_text(first), training_text(second)
    for step in (first, second):
        print(f"{step.name}: {step.info['pages']}, judged on {len(list(decoded(step, 'valid')))} passages")
    print(f"The second step has {len(trained_second) / len(trained_first):.1%} of the first one's text.")

    blocks = [flat(block[0]) for page in old_pages.values() for block in CODE_BLOCK.finditer(page)]
    print(
        f"Code blocks in the first step: {sum(block in trained_first for block in blocks)} of {len(blocks)}"
    )

    held_out = flat(*decoded(second, "valid"))
    places: Counter[str] = Counter()
    for name, page in new_pages.items():
        for line in difflib.unified_diff(old_pages.get(name, "").splitlines(), page.splitlines(), n=0):
            text = flat(line[1:])
            if not line.startswith("+") or line.startswith("+++") or not text:
                continue
            if text in trained_second:
                places["trained on"] += 1
            elif text in held_out:
                places["held out"] += 1
            elif text in trained_first:
                places["word for word in the first step"] += 1
            else:
                places["lost"] += 1
    print(f"New lines by diff: {dict(places)}")
    judges = [flat(text) for step in (first, second) for text in decoded(step, "valid")]
    leaks = sum(text in trained_first or text in trained_second for text in judges)
    print(f"Passages that judge and are trained on: {leaks} of {len(judges)}")


def words_of(text: str) -> Counter[str]:
    return Counter(re.findall(r"[^\W_]+", text.lower()))


def readers(old: Path, folders: list[Path], scratch: Path) -> None:
    pages = pages_in(old)
    history = History([prepared([old / name for name in pages], scratch, "first")], allows_repeats=False)
    print("| folder | words given back | added | code blocks whole | ms a page | new after the Markdown |")
    for folder in folders:
        files = [next(folder.glob(str(name.with_suffix(".*")))) for name in pages]
        started = time.process_time()
        texts = [next(documents(Source([file]))) for file in files]
        milliseconds = 1000 * (time.process_time() - started) / len(files)
        counts: Counter[str] = Counter()
        for page, text in zip(pages.values(), texts, strict=True):
            written, read = words_of(NOT_SHOWN.sub("", page)), words_of(text)
            counts.update(
                words=written.total(), found=(written & read).total(), added=(read - written).total()
            )
            for block in CODE_BLOCK.finditer(page):
                counts.update(blocks=1, whole=int(flat(block[2]) in flat(text)))
        new = sum(len(Page(text, ANOTHER_FORMAT, history).training_text()) for text in texts)
        found, added = counts["found"] / counts["words"], counts["added"] / counts["words"]
        print(
            f"| {folder.name} | {found:.1%} | {added:.1%} "
            f"| {counts['whole']} of {counts['blocks']} | {milliseconds:.0f} "
            f"| {new / sum(map(len, texts)):.2%} |"
        )


def write_copies(pages: dict[Path, str], names: list[Path], count: int, folder: Path) -> int:
    """Each copy has its number in every line and sentence, so that no two are alike. Returns their bytes."""
    remove(folder)
    folder.mkdir()
    size = 0
    for number, name in zip(range(count), itertools.cycle(names)):
        copy = number // len(names)
        text = re.sub(r"(?<=\w)(?=\.\s|$)", f" {copy}", pages.get(name, ""), flags=re.MULTILINE)
        size += (folder / f"{number}.md").write_bytes(text.encode())
    return size


def scale(old: Path, new: Path, counts: list[int], scratch: Path) -> None:
    versions = {"first": pages_in(old), "second": pages_in(new)}
    print("| pages | step | MB of text | processor seconds | peak MB | MB of hashes | pages by state |")
    for count in counts:
        stream = scratch / f"stream{count}"
        for name, pages in versions.items():
            size = write_copies(pages, list(versions["second"]), count, scratch / "pages")
            options = ["--stream", stream, "--step", name, "--model", scratch / "tokenizer", "--workers", "1"]
            command = [sys.executable, "-m", "lpt_fairseq", "prepare", scratch / "pages", *options]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit(f"{command} failed")
            step = open_step(stream, name)
            hashes = sum(file.stat().st_size for file in step.folder.glob("hashes-*"))
            print(
                f"| {count:,} | {name} | {size / 1e6:.0f} | {usage.ru_utime + usage.ru_stime:.1f} "
                f"| {usage.ru_maxrss / 1e3:.0f} | {hashes / 1e6:.1f} | {step.info['pages']} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("changes", "readers", "scale"))
    parser.add_argument("old", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--pages", type=int, nargs="+", default=[1000, 10_000], help="for scale")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_tokenizer(scratch / "tokenizer")
        if args.what == "changes":
            changes(args.old, args.folders[0], scratch)
        elif args.what == "readers":
            readers(args.old, args.folders, scratch)
        else:
            scale(args.old, args.folders[0], args.pages, scratch)


if __name__ == "__main__":
    main()
