"""Loading users' own modules, which register loss terms and methods through `lpt_fairseq.extend`."""

import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import file_digest


def load_plugins(names: Iterable[str]) -> None:
    """Each is a .py file or an importable module, and is run once."""
    for name in filter(None, names):
        if name.startswith(".") and not name.endswith(".py"):
            raise LptError(f"Can't load the plug-in {name}. Name a .py file with its ending, or a module.")
        try:
            if not name.endswith(".py"):
                import_module(name)
            elif (key := f"lpt_plugin_{file_digest(Path(name))[:12]}") not in sys.modules:
                spec = spec_from_file_location(key, name)
                assert spec and spec.loader
                sys.modules[key] = module = module_from_spec(spec)
                spec.loader.exec_module(module)
        except (ImportError, OSError, SyntaxError) as error:
            raise LptError(f"Can't load the plug-in {name}: {error}. Name a .py file or a module.") from None
