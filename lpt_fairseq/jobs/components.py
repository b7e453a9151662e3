"""What a job records of its terms, adaptations or memory policy, so that a change to one changes its key."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.base import Job, extra, setting


@dataclass(frozen=True, kw_only=True)
class UsesComponents(Job):
    source_digests: dict[str, str] = setting({}, stored_as="term_sources")  # of the user's components
    versions: dict[str, int] = setting({})  # of the components that are past their first
    plugins: list[str] = extra([])

    def load_plugins(self) -> None:
        """For a job at work."""
        from lpt_fairseq.methods.registry import all_components
        from lpt_fairseq.methods.user_code import load_plugins

        load_plugins(self.plugins)
        found = {each.registered_as: each.source_digest for each in all_components()}
        for name, source_digest in self.source_digests.items():
            if found.get(name) != source_digest:
                raise LptError(
                    f"The plug-in with {name} changed after this was planned, or is not in `plugins`. "
                    "Run it again."
                )


def component_fields(components: Iterable[Any], plugins: list[str]) -> dict[str, Any]:
    """The fields above, for a job that uses these components."""
    components = list(components)
    users = [each for each in components if not each.is_built_in()]
    return {
        "source_digests": {each.registered_as: each.source_digest for each in users},
        "versions": {each.registered_as: each.version for each in components if _is_past_first(each.version)},
        "plugins": plugins if users else [],
    }


def _is_past_first(version: Any) -> bool:
    return type(version) is int and version > 1  # a plug-in may have a `version` of its own, such as "0.3"
