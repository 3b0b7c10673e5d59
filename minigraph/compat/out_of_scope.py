"""What minigraph leaves out of TensorFlow, and the one line that tells a script's author so."""

import re
import sys
import traceback
from typing import NamedTuple

from minigraph.compat.tables import path_of
from minigraph.core.errors import Location, user_location
from minigraph.extras import MissingExtra
from minigraph.tracebacks import OUR_FILES

COMPANIONS = ("six", "absl")  # They came with TensorFlow, so its programs take them for granted.


class Missing(Exception):
    """A script needs something that minigraph lacks. The message names the script's line."""


class MissingName(Missing, AttributeError):
    """So `hasattr(tf, "keras")` is False."""


class MissingModule(Missing, ModuleNotFoundError):
    """So a script's own `except ImportError` works."""


class _Feature(NamedTuple):
    name: str
    pattern: str  # It finds the feature's names in a path such as `tf.train.Coordinator`.
    instead: str


_STRINGS = _Feature(
    "string ops except joining",
    r"\.strings?(\b|_)|as_string|decode_(csv|raw)|\.substr|\.lookup(\b|_ops)|tables_initializer",
    "turn text into numbers in Python, and feed those",
)
_OUT_OF_SCOPE = [
    _Feature("Keras", r"\.keras\b", "use tf.layers, tf.nn.rnn_cell and tf.train's optimizers"),
    _Feature(
        "TPUs",
        r"\.(tpu|cluster_resolver)\b",
        "turn off the program's TPU option, and use the optimizer itself in a Session",
    ),
    _Feature(
        "Estimators",
        r"\.(estimator|feature_column|tensor_forest|factorization|boosted_trees)\b"
        r"|\.learn\b(?!.*\.datasets\b)|Hook\b|SessionRun|SaverListener|Scaffold",
        "call the model's function yourself, and run its train op in a Session",
    ),
    _Feature(
        "managed sessions",
        r"\.(Supervisor|\w*Monitored\w*Session|SessionManager|supervisor|monitored_session)\b",
        "use a Session, run the initializers, and call tf.train.Saver yourself",
    ),
    _Feature(
        "queues or file readers",
        r"Queue|queue_runner|\.staging\b|Coordinator|_producer|(File|Identity)Reader"
        r"|TFRecord|TextLine|FixedLen"
        r"|\.train\.((shuffle_)?batch|(Sequence)?Example|Feature|\w+List)|\.python_io|tf_record"
        r"|parse_\w*example|\.slim\.(data|dataset\w*|tfexample_decoder|\w+_(reader|queue))\b",
        "load the data in Python, and use feed_dict or tf.data.Dataset.from_generator",
    ),
    _Feature(
        "image decoding",
        r"(de|en)code_(jpeg|png|gif|bmp|image)|read_file",
        "use Pillow, as in np.asarray(PIL.Image.open(path)), and feed the array",
    ),
    _STRINGS,
    _Feature(
        "sparse tensors",
        r"Sparse|\.sparse(\b|_ops|_tensor\b)|^tf\.sparse_|_sparse\b|VarLenFeature",
        "use a dense tensor, or indices with tf.gather or tf.nn.embedding_lookup",
    ),
    _Feature("ragged tensors", r"\.[Rr]agged", "pad the rows, and mask with tf.sequence_mask"),
    _Feature(
        "SavedModel",
        r"saved_model|_meta_graph|import_graph_def|\.graph_util|\.GraphDef|\.python\.tools\b"
        r"|\.(graph_editor|predictor|session_bundle|register_proto_function)\b",
        "build the graph with the model's code, and use tf.train.Saver for its variables",
    ),
    _Feature(
        "protocol buffers of TensorFlow's",
        r"^tf\.core\b",
        "use tf.ConfigProto and tf.Summary, which are here",
    ),
    _Feature(
        "tfdbg or projector",
        r"^tf\.python\.debug\b|^tf\.contrib\.tensorboard\b",
        "use minigraph.debug and tf.summary",
    ),
]
_REFUSED_STRING = r"string tensors are out of scope|but got string;"


def is_out_of_scope(path: str) -> bool:
    return any(re.search(feature.pattern, path) for feature in _OUT_OF_SCOPE)


def explain_missing(path: str, location: Location | None = None) -> str:
    for feature in _OUT_OF_SCOPE:
        if re.search(feature.pattern, path):
            return _explain(path, feature, location)
    return _at_the_users_line(f"{path} is not part of minigraph", location)


def explain_companion(name: str, location: Location | None = None) -> str:
    fix = "in minigraph's folder, run: pip install '.[compat]'"
    return _at_the_users_line(f"No module named {name!r}; {fix}", location)


def one_line_for(error: Exception) -> str | None:
    """Return the line that stands in for a traceback, if `error` is about something left out."""
    if isinstance(error, Missing):
        return str(error)
    if isinstance(error, MissingExtra):
        return _at_the_users_line(str(error), _where_raised(error))
    if isinstance(error, ModuleNotFoundError) and error.name:  # From `importlib.import_module`.
        location = _where_raised(error)
        if (package := error.name.partition(".")[0]) in COMPANIONS and not sys.modules.get(package):
            return explain_companion(package, location)
        if package == "tensorflow":
            return explain_missing(path_of(error.name), location)
    # Any op may be handed a string, so those are caught by the core's words for them.
    if hasattr(error, "location") and re.search(_REFUSED_STRING, str(error)):
        return _explain("this tensor", _STRINGS, error.location)
    return None


def _where_raised(error: Exception) -> Location:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [each for each in frames if not each.filename.startswith(OUR_FILES)]
    last = [frame for frame in theirs if "importlib" not in frame.filename][-1]
    return Location(last.filename, last.lineno or 0)


def _explain(subject: str, feature: _Feature, location: Location | None) -> str:
    problem = f"{subject} is out of scope: minigraph has no {feature.name}"
    return _at_the_users_line(f"{problem}. Instead, {feature.instead}", location)


def _at_the_users_line(problem: str, location: Location | None = None) -> str:
    location = location or user_location()
    return f"{location.file}:{location.line}: {problem}"
