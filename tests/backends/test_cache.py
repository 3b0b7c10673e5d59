"""The disk cache serves a kernel only to a process that would have compiled the same code."""

import dis
import inspect
import os
import pathlib
import shutil
import subprocess
import sys

import llvmlite
import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

import minigraph as mg
from minigraph.backends.compiled import columns, intrinsics, kernels
from minigraph.backends.compiled.kernels import compiled


def lanes():
    return intrinsics.LANES


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def is_from_disk():
    """Compile `lanes` as a new process would, check it, and tell where it came from."""
    function = compiled(lanes)
    assert function() == intrinsics.LANES
    return bool(function.stats.cache_hits)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [(intrinsics, "LANES", 4), (columns, "_BLOCK", 8), (numba.config, "BOUNDSCHECK", 1)],
)
def test_other_constants_or_settings_get_other_code(owner, name, value, monkeypatch):
    assert [is_from_disk(), is_from_disk()] == [False, True]
    with monkeypatch.context() as changed:
        changed.setattr(owner, name, value)
        assert [is_from_disk(), is_from_disk()] == [False, True]
    assert is_from_disk()


@pytest.mark.parametrize("library", [np, numba, llvmlite])
def test_the_key_covers_the_versions_of_the_libraries(library, monkeypatch):
    before = kernels._origin()
    monkeypatch.setattr(library, "__version__", "0.0")
    assert kernels._origin() != before


def globals_read(code):
    names = {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}
    return names.union(*(globals_read(x) for x in code.co_consts if hasattr(x, "co_code")))


def test_cached_code_uses_nothing_of_ours_that_the_key_leaves_out():
    """Follow what the kernels and their intrinsics use, as far as it is minigraph's."""
    modules = [m for name, m in sys.modules.items() if name.startswith(kernels._PACKAGE + ".")]
    pending = [x.py_func for m in modules for x in vars(m).values() if hasattr(x, "py_func")]
    constants, seen = {key[:2] for key in kernels._constants()}, set()
    while pending:
        seen.add(function := pending.pop())
        assert function.__module__.startswith(kernels._PACKAGE), function
        enclosed = inspect.getclosurevars(function).nonlocals.values()
        pending += set(filter(inspect.isfunction, enclosed)) - seen
        for name in globals_read(function.__code__) & function.__globals__.keys():
            used = function.__globals__[name]
            used = getattr(used, "py_func", None) or getattr(used, "_defn", used)
            home = used.__name__ if inspect.ismodule(used) else getattr(used, "__module__", None)
            if home is None:
                assert (function.__module__, name) in constants
            elif home.startswith("minigraph"):
                assert inspect.isfunction(used), name
                pending += {used} - seen
    assert intrinsics._write_tile in seen


def test_a_save_that_fails_halfway_leaves_no_stale_code(monkeypatch):
    def fill_the_disk(*_):
        raise OSError("no space left")

    is_from_disk()
    monkeypatch.setattr(intrinsics, "LANES", 4)
    with monkeypatch.context() as full:
        full.setattr(IndexDataCacheFile, "_save_data", fill_the_disk)
        assert not is_from_disk()
    assert [is_from_disk(), is_from_disk()] == [False, True]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_damaged_files_are_replaced(pattern, folder):
    is_from_disk()
    (file,) = folder.rglob(pattern)
    file.write_bytes(file.read_bytes()[:40])
    assert [is_from_disk(), is_from_disk()] == [False, True]


def test_a_folder_that_is_lost_later_is_done_without(folder):
    function = compiled(lanes)
    shutil.rmtree(folder)
    folder.touch()
    assert function() == intrinsics.LANES


def test_an_edit_to_a_called_function_shows_and_no_folder_is_needed(tmp_path, folder):
    package = tmp_path / "minigraph/backends/compiled"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(pathlib.Path(mg.__file__).parent, tmp_path / "minigraph", ignore=skipped)
    header = "from minigraph.backends.compiled.kernels import compiled\n"
    (package / "caller.py").write_text(
        f"{header}from .called import inner\n@compiled\ndef outer(): return inner()\n"
    )

    def run(number, **settings):
        (package / "called.py").write_text(f"{header}@compiled\ndef inner(): return {number}\n")
        program = "from minigraph.backends.compiled.caller import outer; print(outer())"
        command = [sys.executable, "-B", "-c", program]
        return int(subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings))

    assert [run(number, NUMBA_CACHE_DIR=str(folder)) for number in (1, 2)] == [1, 2]
    assert list(folder.rglob("caller.outer*.nbc"))
    (package / "__pycache__").touch()  # Even root cannot make a folder where a file is.
    assert run(3, NUMBA_CACHE_DIR="", HOME=os.devnull, XDG_CACHE_HOME=os.devnull) == 3
