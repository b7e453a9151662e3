"""fairseq's command-line flags: declaring one, and writing a command line."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any


def flag(default: Any, help: str) -> Any:
    """A field of one of fairseq's configs. fairseq makes a flag of it."""
    return field(default=default, metadata={"help": help})


def flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """fairseq's options as words of a command line. True is a bare flag; False and None are left out."""
    words = []
    for name, value in options.items():
        if value is None or value is False:
            continue
        if value is True:
            words.append(flag_name(name))
        elif str(value).startswith("-"):  # argparse would take it for another flag
            words.append(f"{flag_name(name)}={value}")
        else:
            words += [flag_name(name), str(value)]
    return words
