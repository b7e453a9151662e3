"""Make the archives in stored/ with a release's own code, which comes from git's history.

    python -m tests.release.store COMMIT [PROJECT...]    # by default, all of projects.py

An archive holds:

    project/        the user's files and the run, as the release left them
    exported/       the release's export of one model
    release.json    the project's `Story`, and the release's scores: as stored, and after each command of it

Two things are changed. The logs are emptied, since they name the machine. The report's page and plots are
left out, since they are large and each report writes them anew.

Absolute paths are under WORK, which is deleted at the end. So they are stale, as in a project that has moved.
"""

import argparse
import csv
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.release.inputs import CHECKOUT, STORED, as_flags
from tests.release.projects import PROJECTS

WORK = Path("/tmp/lpt-release")
MOST_BYTES = 400_000


@dataclass
class Release:
    """A release's `lpt`, called in a project's folder."""

    code: Path
    project: Path

    def start(self, *words):
        print("lpt", *words, flush=True)
        environment = os.environ | {"PYTHONPATH": str(self.code), "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-m", "lpt_fairseq", *map(str, words)]
        return subprocess.Popen(command, cwd=self.project, env=environment, start_new_session=True)

    def lpt(self, *words, status=0):
        assert self.start(*words).wait() == status

    def kill_in_step(self, step, *words):
        """Kill the command as soon as it has saved a checkpoint of that step."""
        process = self.start(*words)
        checkpoints = f"run/jobs/train-*-{step}-*/checkpoints/checkpoint_last.pt"
        while not list(self.project.glob(checkpoints)):
            assert process.poll() is None, "the command ended before it could be killed"
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        time.sleep(2)  # its job ends by itself, a moment later
        (checkpoint,) = self.project.glob(checkpoints)
        assert not (checkpoint.parents[1] / "done.json").exists(), "the kill came too late"

    def results(self):
        with (self.project / "run/results.csv").open(newline="") as file:
            return list(csv.DictReader(file))


def unpack_code(commit, folder):
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", commit], capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


def make(name, code, contents):
    """Fill the folder `contents` with all that the archive will hold."""
    original = Release(code, WORK / "project")
    original.project.mkdir()
    story = PROJECTS[name](original)
    contents.mkdir()
    stored = original.project.rename(contents / "project")

    moved = Release(code, shutil.copytree(stored, WORK / "moved"))
    moved.lpt("report", "run")
    results = {"stored": moved.results()}
    moved.lpt("export", "run", contents / "exported", *as_flags(story.model))
    moved.lpt(*story.finish)
    results["finished"] = moved.results()
    moved.lpt(*story.go_on)
    results["gone_on"] = moved.results()
    shutil.rmtree(moved.project)
    (contents / "release.json").write_text(json.dumps(asdict(story) | {"results": results}))


def check_names_no_machine(contents):
    """A host's name may be short enough to occur by chance among weights, so only text is searched for it."""
    folders = {CHECKOUT, Path.home(), Path(sys.prefix), Path(sys.base_prefix)}
    host = re.compile(rf"\b{re.escape(socket.gethostname())}\b".encode())
    for file in contents.rglob("*"):
        if file.is_file():
            content = file.read_bytes()
            for folder in folders:
                assert f"{folder}/".encode() not in content, f"{file} names {folder}"
            if file.suffix in (".json", ".txt", ".sh", ".csv", ".md"):
                assert not host.search(content), f"{file} names this host"


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def pack(contents, archive):
    for log in contents.glob("project/*/jobs/*/log*.txt"):
        log.write_text("")
    for page in contents.glob("project/*/report.html"):
        page.unlink()
        shutil.rmtree(page.with_name("plots"), ignore_errors=True)
    check_names_no_machine(contents)
    with tarfile.open(archive, "w:xz", preset=9) as files:
        for path in sorted(contents.iterdir()):
            files.add(path, path.name, filter=without_owner)
    assert archive.stat().st_size < MOST_BYTES, f"{archive} is too large to check in"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("projects", nargs="*", default=list(PROJECTS))
    arguments = parser.parse_args()
    if WORK.exists():
        parser.error(f"{WORK} is in use, or is left from a failure. Delete it first.")
    unpack_code(arguments.commit, WORK / "code")
    for name in arguments.projects:
        make(name, WORK / "code", WORK / name)
        pack(WORK / name, STORED / f"{arguments.commit}-{name}.tar.xz")
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main()
