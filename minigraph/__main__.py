"""The command line: `minigraph run script.py [args]`."""

import argparse
import builtins
import os
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType

import minigraph
from minigraph.compat.importer import install_here_and_in_workers
from minigraph.compat.stand_ins import one_line_for


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. A script's own `sys.exit` passes through."""
    parser = argparse.ArgumentParser(prog="minigraph")
    parser.add_argument("--version", action="version", version=minigraph.__version__)
    runner = parser.add_subparsers(dest="command", required=True).add_parser(
        "run",
        help="run a TensorFlow 1.x script on minigraph",
        description="Run a script, with `import tensorflow` giving minigraph.",
        usage="minigraph run [-h] script.py [args ...]",
    )
    # One list, since argparse would drop a `--` that came straight after a script of its own.
    runner.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="script.py", help="the script and its arguments"
    )
    words = parser.parse_args(argv).words
    if not words or not os.path.isfile(words[0]):
        runner.error(f"there is no file {words[0]!r}" if words else "name the script to run")
    if words[0].endswith(".ipynb"):
        runner.error("for a notebook, call minigraph.compat.install() in its first cell")
    return run(words[0], words[1:])


def run(script: str, arguments: Sequence[str]) -> int:
    """Do what `python script arguments` does, on minigraph."""
    install_here_and_in_workers()
    sys.argv = [script, *arguments]
    # Python has put this program's folder first, unless told not to. The script's replaces it.
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(script))]
    # As in Python, `__file__` is absolute, so tracebacks keep their source after a `chdir`.
    path = os.path.abspath(script)
    loader = SourceFileLoader("__main__", path)
    # The script stays `__main__` for good, as its threads and `atexit` functions outlive it.
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins)
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        if line := one_line_for(error):
            print(line, file=sys.stderr)
            return 1
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:  # Leave out this runner.
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
