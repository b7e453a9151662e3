"""What a job records of the components that it uses, so that a change to one changes its key."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.base import Job, extra, setting


@dataclass(frozen=True, kw_only=True)
class UsesComponents(Job):
    source_digests: dict[str, str] = setting({})  # of the user's components
    versions: dict[str, int] = setting({})  # of the components that are past their first
    plugins: list[str] = extra([])
    import_roots: list[str] = extra([])  # the folders in which planning found those that are modules

    def load_plugins(self) -> None:
        """For a job at work."""
        from lpt_fairseq.evaluation.evaluator import EVALUATORS
        from lpt_fairseq.methods.registry import all_components
        from lpt_fairseq.methods.user_code import load_plugins

        sys.path += [root for root in self.import_roots if root not in sys.path]
        load_plugins(self.plugins)
        found = {each.registered_as: each.source_digest for each in [*all_components(), *EVALUATORS.values()]}
        for name, source_digest in self.source_digests.items():
            if found.get(name) != source_digest:
                raise LptError(
                    f"The plug-in with {name} changed after this was planned, or is not in `plugins`. "
                    "Run it again."
                )


def built_with(component: Any, options: dict[str, Any]) -> Any:
    """A job's record has 36 for 36.0, so each value gets its option's type back."""
    values = {}
    for name, option in component.declared_options().items():
        values[name] = type(option.default)(options.get(name, option.default))
    return component(Namespace(**values))


def component_fields(components: Iterable[Any], plugins: list[str]) -> dict[str, Any]:
    """The fields above, for a job that uses these components."""
    components = list(components)
    users = [each for each in components if not each.is_built_in()]
    return {
        "source_digests": {each.registered_as: each.source_digest for each in users},
        "versions": {each.registered_as: each.version for each in components if _is_past_first(each.version)},
        "plugins": plugins if users else [],
        "import_roots": list(_import_roots(plugins)) if users else [],
    }


def _import_roots(plugins: list[str]) -> Iterator[str]:
    for name in plugins:
        spec = None if name.endswith(".py") else find_spec(name.partition(".")[0])
        if spec is not None:
            for location in spec.submodule_search_locations or [spec.origin or ""]:
                yield os.path.dirname(os.path.abspath(location))


def _is_past_first(version: Any) -> bool:
    return type(version) is int and version > 1  # a plug-in may have a `version` of its own, such as "0.3"
