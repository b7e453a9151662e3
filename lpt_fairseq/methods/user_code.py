"""Loading users' plug-ins, which register components and methods through `lpt_fairseq.extend`."""

import sys
import traceback
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import file_digest
from lpt_fairseq.methods.component import Component

_MODULE_PREFIX = "lpt-plugin-"  # no importable module has such a name
_loaded: dict[Path, str] = {}  # each file's module, as the file was when it last ran


def load_plugins(names: Iterable[str]) -> None:
    """Each is a .py file or an importable module. A file runs again only if it has changed."""
    for name in filter(None, names):
        if name.startswith(".") and not name.endswith(".py"):
            raise LptError(f"Can't load the plug-in {name}. Name a .py file with its ending, or a module.")
        try:
            if name.endswith(".py"):
                _load_file(Path(name).absolute())
            else:
                import_module(name)
        except (ImportError, OSError, SyntaxError) as error:
            raise LptError(f"Can't load the plug-in {name}: {error}. Name a .py file or a module.") from None
        except LptError as error:
            raise LptError(f"{name}: {error}") from None
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise LptError(
                f"The plug-in {name} fails at {place.filename}, line {place.lineno}: {error!r}."
            ) from error


def _load_file(path: Path) -> None:
    name = _MODULE_PREFIX + file_digest(path)[:12]
    if _loaded.get(path) == name:
        return
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # Not through importlib, whose cache misses an edit that keeps the file's size within one second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    _loaded[path] = name


def check_listed(component: type[Component], plugins: Sequence[str]) -> None:
    """Jobs run in processes of their own, which know only the components that `plugins` registers."""
    module = component.__module__
    if module.startswith(_MODULE_PREFIX):
        is_listed = any(_loaded.get(Path(name).absolute()) == module for name in plugins)
    else:
        is_listed = bool(plugins) and module != "__main__"
    if not (component.is_built_in() or is_listed):
        raise LptError(
            f"Jobs can't find {component.__name__}, since they run in processes of their own. "
            "Define it in a .py file, and list that file under `plugins`."
        )
