"""An import hook that makes up each module of `tensorflow` from the table in `modules.py`."""

import importlib
import re
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from minigraph.compat.modules import MODULES
from minigraph.compat.out_of_scope import MissingModule, MissingName, explain_missing
from minigraph.compat.tables import Later


def install() -> None:
    """Make `tensorflow` and `tensorflow.compat.v1` mean minigraph, for the rest of this process."""
    imported = sys.modules.get("tensorflow")
    if imported is not None and not isinstance(imported, _Module):
        raise RuntimeError(
            "the real TensorFlow is already imported; restart Python, and call "
            "minigraph.compat.install() before anything imports tensorflow"
        )
    if _Importer not in sys.meta_path:
        sys.meta_path.insert(0, _Importer)


def _path_of(name: str) -> str:
    """`tensorflow.nn` and `tensorflow.compat.v1.nn` both have the path `tf.nn`."""
    return re.sub(r"^tensorflow(\.compat\.v1\b)*", "tf", name)


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Python's own tools probe for these.
            raise AttributeError(name)
        path = _path_of(f"{self.__name__}.{name}")
        if path in MODULES:
            return importlib.import_module(f"{self.__name__}.{name}")
        if isinstance(later := MODULES[_path_of(self.__name__)]().get(name), Later):
            return later.find()
        raise MissingName(explain_missing(path))


class _Importer:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "tensorflow":
            return None
        if _path_of(name) not in MODULES:
            raise MissingModule(explain_missing(_path_of(name)), name=name)
        loader: Any = cls
        return ModuleSpec(name, loader, is_package=True)

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        names = MODULES[_path_of(module.__name__)]()
        vars(module).update(
            {k: value for k, value in names.items() if not isinstance(value, Later)}
        )
