"""Turning fairseq's options into its config: whatever characters they hold, and quickly."""

import argparse
import ast
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any
from unittest.mock import patch

from fairseq.dataclass import utils as dataclass_utils
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf


def override_attr(original: Callable, section: str, config: Any, args: argparse.Namespace) -> list[str]:
    """fairseq hands each option to hydra as `key='text'`, and escapes only the quotes in the text.

    So a name that ends in a backslash can't be parsed, and one with `${` is taken for a reference.
    """
    overrides = original(section, config, args)
    if not str(getattr(args, "task", "")).startswith("lifelong_"):
        return overrides
    for place, override in enumerate(overrides):
        key = override.partition("=")[0]
        name = key.rpartition(".")[2]
        value = getattr(args, name, None)
        field = config.__dataclass_fields__.get(name)
        if isinstance(value, str) and field and value != field.default and re.search(r"\\|\$\{", value):
            overrides[place] = f"{key}='{_escaped(value)}'"
    return overrides


def _escaped(text: str) -> str:
    """For omegaconf, which reads a value twice, and then for hydra's quotes."""
    for _ in range(2):
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + match[2].replace("'", "\\'"), text)


def config_from(args: argparse.Namespace) -> DictConfig:
    """fairseq's `convert_namespace_to_omegaconf`, less the second that hydra takes to compose a config."""
    with (
        patch.object(dataclass_utils, "initialize", lambda **_: nullcontext()),
        patch.object(dataclass_utils, "compose", _compose),
    ):
        return dataclass_utils.convert_namespace_to_omegaconf(args)


def _compose(name: str, overrides: list[str], **_: Any) -> DictConfig:
    """An override chooses a section's class, as `task=x` does, or sets a value, as `task.data=x` does."""
    store = ConfigStore.instance()
    cfg = store.load(f"{name}.yaml").node
    for override in overrides:
        key, text = override.split("=", 1)
        if "." in key:
            OmegaConf.update(cfg, key, _value_of(text), merge=True)
        else:
            cfg[key] = store.load(f"{key}/{text}.yaml").node
    return cfg


@cache
def _value_of(text: str) -> Any:
    """hydra's parser is slow, and reads most of the 300 values as Python does."""
    if re.fullmatch(r"True|False|-?\d+(\.\d+)?|'[\w./${}-]*'", text):
        return ast.literal_eval(text)
    return OverridesParser.create().parse_override(f"key={text}").value()
