"""lpt methods"""

import argparse
import inspect
from dataclasses import fields
from typing import Any


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("methods", help="list the methods, their parts and the parts' options")
    parser.add_argument("plugins", metavar="PLUGIN", nargs="*", help="your own .py files or modules")
    parser.set_defaults(run=_list)


def _list(args: argparse.Namespace) -> None:
    from lpt_fairseq.methods.registry import ADAPTATIONS, MEMORY_POLICIES, TERMS
    from lpt_fairseq.methods.table import METHODS, Method
    from lpt_fairseq.methods.user_code import load_plugins

    load_plugins(args.plugins)
    print("Methods")
    for name, method in METHODS.items():
        print(f"  {name}: {_differences(method, Method()) or 'plain training'}")
    registries: dict[str, Any] = {
        "Loss terms": TERMS,
        "Adaptations": ADAPTATIONS,
        "Memory policies": MEMORY_POLICIES,
    }
    for heading, registry in registries.items():
        print(f"\n{heading}")
        for name, component in registry.items():
            summary = inspect.cleandoc(component.__doc__ or "").partition("\n")[0]
            print(f"  {name}: {summary}")
            for key, option in component.declared_options().items():
                print(f"      {key} = {option.default!r}: {option.help}")
    print("\nSet an option as train.NAME in an experiment, or as --NAME, with dashes, for fairseq-train.")


def _differences(method: Any, plain: Any) -> str:
    names = [
        field.name for field in fields(method) if getattr(method, field.name) != getattr(plain, field.name)
    ]
    return ", ".join(f"{name}={getattr(method, name)}" for name in names)
