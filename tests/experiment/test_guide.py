"""The commands of the guide and the README, as they are written."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from lpt_fairseq.cli import main
from lpt_fairseq.demo.run import set_up
from tests.experiment.workshop import losses

GUIDE = Path(__file__).parents[2] / "docs" / "guide.md"


def test_the_engineers_guide(file, monkeypatch, warm):
    import torch
    import transformers

    folder = file.parent
    for quarter, corpus in (("q1", "a.txt"), ("q2", "b.txt")):
        (folder / quarter).mkdir()
        (folder / corpus).rename(folder / quarter / corpus)
    (folder / "c.txt").rename(folder / "general.txt")
    (folder / "d.txt").rename(folder / "keep.txt")
    letters = "abcdefghijklmnopqrstuvwx"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    torch.manual_seed(0)  # the guide makes so few updates here that some random models gain nothing
    transformers.BertForMaskedLM(config).save_pretrained(folder / "my_model")
    (folder / "my_model/vocab.txt").write_text("\n".join(words) + "\n")

    monkeypatch.chdir(folder)
    for line in "".join(code_in("docs/guide.md", "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        assert program == "lpt" and main(words) == 0, line

    scores = losses(folder / "run")
    for corpus in ("q1", "q2"):
        assert scores["updated", "", "q2", corpus] < scores["base", "", "base", corpus]
    assert ("updated", "", "q2", "general") in scores
    assert not list(folder.glob("q1/*")) and not list(folder.glob("run/jobs/*/stream/steps/q?/train*"))
    updated = transformers.AutoModelForMaskedLM.from_pretrained(folder / "updated_model")
    original = transformers.AutoModelForMaskedLM.from_pretrained(folder / "my_model")
    assert type(updated) is type(original)
    assert not updated.cls.predictions.bias.equal(original.cls.predictions.bias)

    # The crontab's line, as cron would hand it to the shell, and the step for CI.
    (folder / "inbox").mkdir()
    (folder / "inbox/backwards.txt").write_text((folder / "q2/b.txt").read_text()[::-1])
    (folder / ".venv").symlink_to(Path(sys.executable).parents[1])
    cron = re.search(r"cd /srv/model && (.*)", GUIDE.read_text())[1].replace("\\%", "%")
    (ci_step,) = yaml.safe_load(code_in("docs/guide.md", "yaml")[0])
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", f"{cron}\n{ci_step['run']}"], cwd=folder, env=environment, check=True)
    verdict = json.loads((folder / "verdict.json").read_text())
    assert verdict["passed"] and verdict["step"] in (folder / "current/README.md").read_text()


def code_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (GUIDE.parents[1] / page).read_text(), re.DOTALL)


@pytest.mark.hub
def test_the_first_examples_of_the_readme_and_of_the_api_run_on_the_demos_text(tmp_path, monkeypatch, warm):
    monkeypatch.chdir(tmp_path)
    for corpus in set_up(Path("lpt-demo")).parent.glob("*.jsonl"):
        corpus.write_text("".join(corpus.read_text().splitlines(keepends=True)[:20]))
    small_batches = '"train": {"batch_size": 2, "laplace_examples": 2, "lr": 1e-6}'
    small_sample = '"own_sample": {"protecting": 2, "judging": 6}'
    experiment = code_in("README.md", "yaml")[0].replace("updates: 40", "updates: 1")
    Path("first.yaml").write_text(f"{experiment}{small_batches}\n{small_sample}")
    for line in code_in("README.md", "sh")[2].splitlines()[1:]:
        assert main(shlex.split(line, comments=True)[1:]) == 0
    assert ("laplace", "", "python", "sympy") in losses(Path("runs/first"))

    # The same folder, so that its jobs are done already.
    script = code_in("docs/python.md", "python")[0].replace("runs/python", "runs/first")
    script = script.replace('"methods":', f'{small_batches}, {small_sample}, "methods":')
    names = {}
    exec(script.replace('"updates": 20', '"updates": 1'), names)
    assert len(names["final"]) == 4 and Path("updated/model.safetensors").exists()
