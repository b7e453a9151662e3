"""The options of components as fairseq sees them: fields of its configs, and flags."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, is_dataclass, make_dataclass
from typing import Any

from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.flags import flag, flag_name
from lpt_fairseq.methods.component import Component
from lpt_fairseq.methods.registry import all_components, options_of, users_options
from lpt_fairseq.methods.user_code import load_plugins


def config_with_options(base: type, components: Iterable[type[Component]]) -> Any:
    """One of fairseq's config classes, extended by a field for each option of these components."""
    options = options_of(components)
    fields = [(name, type(each.default), flag(each.default, each.help)) for name, each in options.items()]
    return make_dataclass(f"{base.__name__}WithOptions", fields, bases=(base,))


def gather_users_flags(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Load --plugins, and fold the flags of their options into --plugin-options.

    fairseq's configs are fixed before any plug-in is known, so they have one field for all such options.
    Return the new command line, and the names of the options that the plug-ins declare.
    """
    parser = argparse.ArgumentParser(prog="fairseq", add_help=False, allow_abbrev=False)
    parser.add_argument("--plugins", default="")
    plugins = parser.parse_known_args(argv)[0].plugins
    if not plugins:
        return list(argv), []
    load_plugins(plugins.split(":"))

    options = users_options()
    parser = argparse.ArgumentParser(prog="fairseq", add_help=False, allow_abbrev=False)
    for name, option in options.items():
        kind: Any = {"action": "store_true"} if option.default is False else {"type": type(option.default)}
        parser.add_argument(flag_name(name), default=argparse.SUPPRESS, **kind)
    given, others = parser.parse_known_args(argv)
    if vars(given):
        others += ["--plugin-options", json.dumps(vars(given))]
    return others, list(options)


def component_settings(cfg: Any, plugin_options: str) -> argparse.Namespace:
    """A component's `cfg`: the values of one of fairseq's configs and of the plug-ins' options, checked."""
    if is_dataclass(cfg) and not isinstance(cfg, type):
        cfg = asdict(cfg)
    values = dict(cfg if isinstance(cfg, Mapping) else vars(cfg))
    values |= _read_plugin_options(plugin_options)
    for name, option in options_of(all_components()).items():
        if name in values:
            values[name] = option.checked(values[name], flag_name(name))
    return argparse.Namespace(**values)


def _read_plugin_options(text: str) -> dict[str, Any]:
    try:
        values = dict(json.loads(text or "{}"))
    except (ValueError, TypeError, RecursionError):
        raise LptError('--plugin-options must be JSON such as {"frozen_layers": 2}.') from None
    known = users_options()
    for name in values:
        if name not in known:
            raise LptError(f"No plug-in in --plugins has the option {name!r}.{nearest(name, known)}")
    return values
