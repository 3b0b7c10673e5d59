"""Run TensorFlow 1.x programs as they are: after `install()`, `import tensorflow` gives minigraph.

No package named `tensorflow` is ever put on disk, so a real one is shadowed only on request.
"""

from minigraph.compat.importer import install

__all__ = ["install"]
