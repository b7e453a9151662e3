"""The shape of the package."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import lpt_fairseq

PACKAGE = Path(lpt_fairseq.__file__).parent
LAYERS = [
    *("__main__", "cli", "demo", "api", "extend"),
    *("updating", "exporting", "asking", "scoring"),
    *("execution", "report", "experiment", "runs", "jobs", "evaluation"),
    *("plugin", "tasks", "criterions", "methods", "models", "corpora", "data"),
    *("compat", "migration", "transformers_library", "preemption", "flags", "files", "errors"),
]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def imports(module):
    """Ours only, those inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = {f"{node.module}.{alias.name}" for alias in node.names}
            found |= {name if name in MODULES else node.module for name in names}
    return found & MODULES.keys()


def test_imports_point_down_and_form_no_cycle():
    graph = {module: imports(module) for module in MODULES}
    depth = {module: LAYERS.index(module.split(".")[1]) for module in MODULES}
    assert [(a, b) for a in graph for b in graph[a] if depth[b] < depth[a]] == []
    TopologicalSorter(graph).prepare()  # raises on a cycle


def loaded_after(code):
    script = f"import contextlib, sys\nwith contextlib.suppress(SystemExit): {code}\nprint(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()


@pytest.mark.parametrize("argv", [["--help"], ["status", "no-such-run"], ["report", "no-such-run"]])
def test_quick_commands_import_no_torch(argv):
    assert "torch" not in loaded_after(f"from lpt_fairseq.cli import main; main({argv})")


def test_only_the_plugin_registers_with_fairseq():
    for module, path in MODULES.items():
        if not module.startswith("lpt_fairseq.plugin"):
            source = path.read_text(encoding="utf-8")
            assert not any(
                f"register_{kind}(" in source for kind in ("task", "model", "criterion", "optimizer")
            )


def compared_strings(path):
    """The constants in `x.kind == "a"`, `name in ("a", "b")` and the like, with what they are compared to."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Compare):
            for constant in ast.walk(node):
                if isinstance(constant, ast.Constant):
                    yield ast.unparse(node.left), constant.value


def test_only_the_jobs_know_their_kinds():
    from lpt_fairseq.jobs.kinds import KINDS

    classes = "|".join(each.__name__ for each in KINDS.values())
    for module, path in MODULES.items():
        if not module.startswith("lpt_fairseq.jobs"):
            assert not re.search(
                rf"job\.kind (==|!=|in|not in) |isinstance\([^)]*\b({classes})\b", path.read_text()
            )
            assert not [
                left for left, value in compared_strings(path) if left.endswith(".kind") and value in KINDS
            ]


def test_nothing_branches_on_a_methods_name():
    from lpt_fairseq.methods.table import METHODS

    names = METHODS.keys() - {"base", "task_specific"}  # those two are also the names of roles
    for module, path in MODULES.items():
        assert not [value for _, value in compared_strings(path) if value in names], module
