"""Telling a program that names something from one that only asks whether it exists.

`import six` should fail with advice, but `importlib.util.find_spec("six")` must return None.
`tf.keras.Model` should give a stand-in, but `hasattr(tf, "keras")` must be False. Python calls the
same hook for both of each pair, so the hook looks at the instruction that its caller is running.
"""

import dis
import sys
from types import FrameType

from minigraph.tracebacks import OUR_FILES

DOTTED = ("LOAD_ATTR", "LOAD_METHOD")  # `tf.name`
IMPORT = "IMPORT_NAME"  # `import tensorflow.name`, and the first half of `from ... import name`
IMPORT_FROM = "IMPORT_FROM"  # The second half.


def callers_instruction() -> str:
    """Return what the innermost code outside minigraph and Python's import system is doing."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith((*OUR_FILES, "<frozen importlib")):
        frame = frame.f_back
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] if frame else ""
