"""TensorFlow's `Saver`, which goes by names alone, and the functions around it."""

from collections.abc import Mapping

import minigraph as mg
from minigraph.train.checkpoints.archive import PathLike
from minigraph.train.checkpoints.matching import Parts, goes_by_name, start_from
from minigraph.variables.collections import variable_table


class Saver(mg.train.Saver):
    """Saves and restores `var_list`, by default the global variables that exist now."""

    def _series(self, path: str) -> str:
        """All its checkpoints count towards `max_to_keep`."""
        return ""

    def _later_variables(self, *args: object, **kwargs: object) -> dict[str, mg.Variable]:
        return {}

    def _require_sense(self, *args: object, **kwargs: object) -> None:
        """A name is a variable's identity."""

    def _resume(self, *args: object, **kwargs: object) -> None:
        """Random streams stay as they are, and an initializer may follow."""


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """Return the path of the checkpoint that was saved last in a folder; None if that is gone."""
    latest, _ = mg.train.get_checkpoint_state(checkpoint_dir, latest_filename) or (None, None)
    return latest if latest and mg.train.checkpoint_exists(latest) else None


def init_from_checkpoint(
    ckpt_dir_or_file: PathLike, assignment_map: Mapping[str, Parts | str]
) -> None:
    """Make variables start at saved values. A scope leaves out those of a plain `Variable(...)`."""

    def members(scope: str, is_saved: object) -> list[str]:
        return [
            key for key in variable_table().by_key if key.startswith(scope) and goes_by_name(key)
        ]

    start_from(ckpt_dir_or_file, assignment_map, members)
