"""Worker processes that a script starts must find `tensorflow` too.

Unless it forks, `multiprocessing` starts a new Python, sends it a pickled description of its
parent, and has it import the script. An entry in that description installs the import hook as it
is unpickled, which is in time for the script's own `import tensorflow`.
"""

import multiprocessing
import multiprocessing.spawn
from typing import Any

from minigraph.compat.importer import install


class _InstallsWhenUnpickled:
    def __reduce__(self) -> Any:
        return install_here_and_in_workers, ()


_describe_parent = multiprocessing.spawn.get_preparation_data


def _describe_parent_with_hook(name: str) -> dict[str, Any]:
    return _describe_parent(name) | {"minigraph": _InstallsWhenUnpickled()}


def install_here_and_in_workers() -> None:
    install()
    multiprocessing.spawn.get_preparation_data = _describe_parent_with_hook
    if "forkserver" in multiprocessing.get_all_start_methods():
        # The server gets no description, so it must leave importing the script to the workers.
        multiprocessing.set_forkserver_preload([])
