"""Importing this, before fairseq, halves the time that fairseq's import takes."""

import builtins
import pkgutil
from typing import Any
from unittest.mock import patch

__all__ = ["BaseFairseqModel"]


class _Deferred:
    """Stands in for a module or its function, and imports the real one when it is called."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> "_Deferred":
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return _Deferred(f"{self._name}.{attribute}")

    def __call__(self, *args: Any, **options: Any) -> Any:
        return pkgutil.resolve_name(self._name)(*args, **options)


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    """fairseq spends half of its import on scikit-learn and scipy, for the metrics of two other tasks."""
    importer = (globals or {}).get("__name__", "")
    if importer.startswith("fairseq.") and fromlist and name in ("sklearn", "sklearn.metrics", "scipy.stats"):
        return _Deferred(name)
    return _pythons_import(name, globals, locals, fromlist, level)


_pythons_import = builtins.__import__
with patch.object(builtins, "__import__", _import):
    from fairseq.models import BaseFairseqModel
