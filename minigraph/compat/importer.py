"""An import hook: Python asks it for each module of `tensorflow`, and it makes one up.

`install` adds the hook to this process, and `install_here_and_in_workers` to its workers too.
"""

import importlib
import multiprocessing
import multiprocessing.spawn
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import minigraph as mg
from minigraph.compat import methods, stand_ins
from minigraph.compat.behaviour import follow_tensorflow
from minigraph.compat.modules import MODULES, Later, exists, names_in
from minigraph.compat.stand_ins import MissingModule, MissingName, StandIn, explain_missing, path_of

# If this module exists, TensorBoard reads files by itself, and not with TensorFlow's help.
_NO_TENSORFLOW = "tensorboard.compat.notf"


def install() -> None:
    """Make `tensorflow` and `tensorflow.compat.v1` mean minigraph, for the rest of this process."""
    imported = sys.modules.get("tensorflow")
    if imported is not None and not isinstance(imported, _Module):
        raise RuntimeError(
            "the real TensorFlow is already imported; restart Python, and call "
            "minigraph.compat.install() before anything imports tensorflow"
        )
    if _Importer not in sys.meta_path:
        sys.meta_path[:] = [_Importer, *sys.meta_path, _LastResort]
    for cls, members in methods.MEMBERS.items():
        for name, member in members.items():
            setattr(cls, name, member)


def _install_and_import(name: str) -> ModuleType:
    install()
    return importlib.import_module(name)


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(self) if each[0] != "_" and self._can_give(each)]
        if name.startswith("__"):  # Python's own tools probe for these.
            raise AttributeError(name)
        full_name = f"{self.__name__}.{name}"
        if isinstance(later := names_in(path_of(self.__name__)).get(name), Later):
            return later.find()
        if exists(path := path_of(full_name)) and name[0] != "_":
            return importlib.import_module(full_name)
        if stand_ins.out_of_scope(path) and stand_ins.callers_instruction() in stand_ins.NAMING:
            return stand_ins.stand_in_for(full_name)
        if stand_ins.callers_instruction() == "IMPORT_FROM":  # It rewords an `AttributeError`.
            raise MissingModule(explain_missing(path), name=full_name)
        raise MissingName(explain_missing(path))

    def _can_give(self, name: str) -> bool:
        try:
            return hasattr(self, name)
        except ImportError:  # It needs an extra, which `from tensorflow import *` does not.
            return False

    def __dir__(self) -> list[str]:
        path = path_of(self.__name__)
        inside = [each.rpartition(".")[2] for each in MODULES if each.rpartition(".")[0] == path]
        return [*{*vars(self), *names_in(path), *inside, *["v1"] * (path == "tf.compat")}]

    def __reduce__(self) -> tuple[Callable[[str], ModuleType], tuple[str]]:
        """Joblib and Dask send a function to their workers with the modules that it uses."""
        return _install_and_import, (self.__name__,)


class _Guessed(_Module):
    """A private module that no table lists. The program may have meant a function of that name."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise MissingName(explain_missing(self.__name__))


class _Importer:
    """It is asked before every other finder, and also loads what it finds."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == _NO_TENSORFLOW:
            return ModuleSpec(name, None, is_package=True)
        if name.partition(".")[0] != "tensorflow":
            return None
        if exists(path_of(name)) or stand_ins.out_of_scope(path_of(name)):
            loader: Any = cls
            return ModuleSpec(name, loader, is_package=True)
        return None

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        path = path_of(spec.name)
        return (_Module if path in MODULES else _Guessed if exists(path) else StandIn)(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        if module.__name__ == "tensorflow":  # The graph into which a program starts to record.
            follow_tensorflow(mg.get_default_graph().store)
        if isinstance(module, _Module):
            names = names_in(path_of(module.__name__))
            vars(module).update({k: x for k, x in names.items() if not isinstance(x, Later)})


class _LastResort:
    """It is asked after every other finder, and words the error of an `import` statement."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        is_ours = name in stand_ins.COMPANIONS or name.startswith("tensorflow.")
        if is_ours and stand_ins.callers_instruction() == "IMPORT_NAME":
            raise MissingModule(explain_missing(name), name=name)


class _InstallsWhenUnpickled:
    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return install_here_and_in_workers, ()


_describe_parent = multiprocessing.spawn.get_preparation_data


def _describe_parent_with_hook(name: str) -> dict[str, object]:
    return _describe_parent(name) | {"minigraph": _InstallsWhenUnpickled()}


def install_here_and_in_workers() -> None:
    """Unless it forks, `multiprocessing` starts a new Python, which must find `tensorflow` too.

    It is sent a pickled description of its parent, and then imports the script. An entry in that
    description installs the hook as it is unpickled, which is in time for the script.
    """
    install()
    multiprocessing.spawn.get_preparation_data = _describe_parent_with_hook
    if "forkserver" in multiprocessing.get_all_start_methods():
        # The server gets no description, so it must leave importing the script to the workers.
        multiprocessing.set_forkserver_preload([])
