"""What minigraph leaves out of TensorFlow, and the one line that tells a script's author so."""

import re

from minigraph.core.errors import Location, user_location


class Missing(Exception):
    """A script needs something that minigraph lacks. The message names the script's line."""


class MissingName(Missing, AttributeError):
    """So `hasattr(tf, "keras")` is False."""


class MissingModule(Missing, ImportError):
    """So a script's own `except ImportError` works."""


# Each feature, with a pattern that finds its names in a path such as `tf.train.Coordinator`.
_OUT_OF_SCOPE = {
    "Keras": r"\.keras\b",
    "Estimators": (
        r"\.(estimator|feature_column|tensor_forest|factorization|boosted_trees)\b"
        r"|\.learn\b(?!.*\.datasets\b)"
    ),
    "queues or file readers": (
        r"Queue|queue_runner|Coordinator|_producer|(File|Identity)Reader|TFRecord|TextLine|FixedLen"
        r"|\.train\.((shuffle_)?batch|Example|Feature|\w+List)|\.python_io|parse_\w*example"
    ),
    "image decoding": r"(de|en)code_(jpeg|png|gif|bmp|image)|read_file",
    "string ops except joining": r"\.strings?(\b|_)|as_string|decode_(csv|raw)|\.substr|\.lookup\b",
    "sparse tensors": r"Sparse|\.sparse\b|^tf\.sparse_|_sparse\b|VarLenFeature",
    "SavedModel": r"saved_model|_meta_graph|import_graph_def|\.graph_util|\.GraphDef",
}
_REFUSED_STRING = r"string tensors are out of scope|but got string;"


def explain_missing(path: str) -> str:
    for feature, pattern in _OUT_OF_SCOPE.items():
        if re.search(pattern, path):
            return explain_out_of_scope(path, feature)
    return _at_the_users_line(f"{path} is not part of minigraph")


def explain_out_of_scope(subject: str, feature: str, location: Location | None = None) -> str:
    return _at_the_users_line(f"{subject} is out of scope: minigraph has no {feature}", location)


def one_line_for(error: Exception) -> str | None:
    """Return the line that stands in for a traceback, if `error` is about something left out."""
    if isinstance(error, Missing):
        return str(error)
    # Any op may be handed a string, so those are caught by the core's words for them.
    if hasattr(error, "location") and re.search(_REFUSED_STRING, str(error)):
        return explain_out_of_scope("this tensor", "string ops except joining", error.location)
    return None


def _at_the_users_line(problem: str, location: Location | None = None) -> str:
    location = location or user_location()
    return f"{location.file}:{location.line}: {problem}"
