"""The parts of TensorFlow that are left out, such as `tf.keras`, and what a program gets for them.

Research code often imports such a part, or defines a class on it, for the sake of a function that
it never calls. So naming one gives a *stand-in*, which does no harm. Only using that is an error,
whose one line says what to use instead.
"""

import dis
import linecache
import re
import sys
import traceback
from types import FrameType, ModuleType
from typing import Any, NoReturn

from minigraph.core.errors import OUR_FILES, Location, MissingExtra, user_location

COMPANIONS = ("six", "absl")  # They came with TensorFlow, so its programs take them for granted.


def path_of(module: str) -> str:
    """`tensorflow.nn` and `tensorflow.compat.v1.nn` both have the path `tf.nn`."""
    return re.sub(r"^tensorflow(\.compat\.v1\b)*", "tf", module)


class Missing(Exception):
    """A script needs something that minigraph lacks. The message names the script's line."""


class MissingName(Missing, AttributeError):
    """So `hasattr(tf, "keras")` is False."""


class MissingModule(Missing, ModuleNotFoundError):
    """So a script's own `except ImportError` works."""


# What is left out: each feature, with a pattern that finds its names in a path such as
# `tf.train.Coordinator`, and what to do instead.
_OUT_OF_SCOPE = {
    "Keras": (r"\.keras\b", "use tf.layers, tf.nn.rnn_cell and tf.train's optimizers"),
    "TPUs": (
        r"\.(tpu|cluster_resolver)\b",
        "turn off the program's TPU option, and use the optimizer itself in a Session",
    ),
    "Estimators": (
        r"\.(estimator|feature_column|tensor_forest|factorization|boosted_trees)\b"
        r"|\.learn\b(?!.*\.datasets\b)|Hook\b|SessionRun|SaverListener|Scaffold",
        "call the model's function yourself, and run its train op in a Session",
    ),
    "managed sessions": (
        r"\.(Supervisor|\w*Monitored\w*Session|SessionManager|supervisor|monitored_session)\b",
        "use a Session, run the initializers, and call tf.train.Saver yourself",
    ),
    "queues or file readers": (
        r"Queue|queue_runner|\.staging\b|Coordinator|_producer|(File|Identity)Reader"
        r"|TFRecord|TextLine|FixedLen"
        r"|\.train\.((shuffle_)?batch|(Sequence)?Example|Feature|\w+List)|\.python_io|tf_record"
        r"|parse_\w*example|\.slim\.(data|dataset\w*|tfexample_decoder|\w+_(reader|queue))\b",
        "load the data in Python, and use feed_dict or tf.data.Dataset.from_generator",
    ),
    "image decoding": (
        r"(de|en)code_(jpeg|png|gif|bmp|image)|read_file",
        "use Pillow, as in np.asarray(PIL.Image.open(path)), and feed the array",
    ),
    "string ops except joining": (
        r"\.strings?(\b|_)|as_string|decode_(csv|raw)|\.substr|\.lookup(\b|_ops)|tables_initializer",
        "turn text into numbers in Python, and feed those",
    ),
    "sparse tensors": (
        r"Sparse|\.sparse(\b|_ops|_tensor\b)|^tf\.sparse_|_sparse\b|VarLenFeature",
        "use a dense tensor, or indices with tf.gather or tf.nn.embedding_lookup",
    ),
    "ragged tensors": (r"\.[Rr]agged", "pad the rows, and mask with tf.sequence_mask"),
    "SavedModel": (
        r"saved_model|_meta_graph|import_graph_def|\.graph_util|\.GraphDef|\.python\.tools\b"
        r"|\.(graph_editor|predictor|session_bundle|register_proto_function)\b",
        "build the graph with the model's code, and use tf.train.Saver for its variables",
    ),
    "protocol buffers of TensorFlow's": (
        r"^tf\.core\b",
        "use tf.ConfigProto and tf.Summary, which are here",
    ),
    "tfdbg or projector": (
        r"^tf\.python\.debug\b|^tf\.contrib\.tensorboard\b",
        "use minigraph.debug and tf.summary",
    ),
}


def out_of_scope(path: str) -> str:
    """If `path` is of a feature that is left out, return the words that say so."""
    for feature, (pattern, instead) in _OUT_OF_SCOPE.items():
        if re.search(pattern, path):
            return f"is out of scope: minigraph has no {feature}. Instead, {instead}"
    return ""


# The line that says so


def explain_missing(name: str, location: Location | None = None) -> str:
    """`name` is a companion's, or a full one such as `tensorflow.nn.conv3d`."""
    if name in COMPANIONS:
        problem = f'No module named {name!r}; in minigraph\'s folder, run: pip install ".[compat]"'
    else:
        problem = f"{path_of(name)} {out_of_scope(path_of(name)) or 'is not part of minigraph'}"
    return _at(location or user_location(), problem)


def one_line_for(error: Exception) -> str | None:
    """Return the line that stands in for a traceback, if `error` is about something left out."""
    if isinstance(error, Missing):
        return str(error)
    if isinstance(error, MissingExtra):
        return _at(_where_raised(error), str(error))
    if isinstance(error, ModuleNotFoundError) and error.name:  # From `importlib.import_module`.
        if (package := error.name.partition(".")[0]) in COMPANIONS and not sys.modules.get(package):
            return explain_missing(package, _where_raised(error))
        if package == "tensorflow":
            return explain_missing(error.name, _where_raised(error))
    # Any op may be handed a string, so those are caught by the core's words for them.
    refusals = "string tensors are out of scope|but got string;"
    if hasattr(error, "location") and re.search(refusals, str(error)):
        return _at(error.location or user_location(), f"this tensor {out_of_scope('tf.string')}")
    return None


def _where_raised(error: Exception) -> Location:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [each for each in frames if not each.filename.startswith(OUR_FILES)]
    last = [frame for frame in theirs if "importlib" not in frame.filename][-1]
    return Location(last.filename, last.lineno or 0)


def _at(location: Location, problem: str) -> str:
    return f"{location.file}:{location.line}: {problem}"


# Whether a program names something, or only asks if it exists
#
# `import six` should fail with advice, but `importlib.util.find_spec("six")` must return None.
# `tf.keras.Model` should give a stand-in, but `hasattr(tf, "keras")` must be False. Python calls
# the same hook for both of each pair, so the hook looks at the instruction that its caller is
# running: `IMPORT_NAME` finds the module of an `import` statement, `IMPORT_FROM` a name in it.

NAMING = "IMPORT_NAME", "IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD"


def callers_instruction() -> str:
    """Return what the innermost code outside minigraph and Python's import system is doing."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith((*OUR_FILES, "<frozen importlib")):
        frame = frame.f_back
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] if frame else ""


# The stand-ins

# Decorators that only enter something in a list, and so can leave it as it is.
_REGISTERS = re.compile(r"\.(register_\w+|\w+_export)$")


class ModeKeys:
    """Models that were written for Estimators compare with these, even where they need no more."""

    TRAIN, EVAL, PREDICT, INFER = "train", "eval", "infer", "infer"


def stand_in_for(name: str) -> "StandIn | type[ModeKeys]":
    return ModeKeys if name.endswith(".ModeKeys") else StandIn(name)


class StandIn(ModuleType):
    """A module, class, function or value that can be imported, subclassed and decorated with."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise MissingName(explain_missing(self.__name__))

    __iter__ = __getitem__ = __contains__ = __enter__ = __exit__ = _refuse
    __array__ = __index__ = __float__ = __fspath__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse

    def __getattr__(self, name: str) -> "StandIn | type[ModeKeys]":
        if name.startswith("__"):
            raise AttributeError(name)
        if callers_instruction() in NAMING:
            return stand_in_for(f"{self.__name__}.{name}")
        raise MissingName(explain_missing(f"{self.__name__}.{name}"))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _REGISTERS.search(self.__name__):
            return args[0] if args and callable(args[0]) else lambda decorated: decorated
        is_function = self.__name__.rpartition(".")[2].islower()
        wraps = is_function and len(args) == 1 and callable(args[0]) and not kwargs
        if wraps or linecache.getline(*user_location()).lstrip().startswith("@"):
            return self  # What it decorates becomes a stand-in too.
        self._refuse()

    def __mro_entries__(self, bases: "tuple[type | StandIn, ...]") -> tuple[type]:
        """Python calls this for `class Model(stand_in)`. The class gets no instances."""
        return (type(self.__name__.rpartition(".")[2], (), {"__new__": self._refuse}),)

    def __instancecheck__(self, other: object) -> bool:
        return False  # Nothing is a sparse tensor, so code that asks goes on to the dense case.

    __subclasscheck__ = __instancecheck__

    def __eq__(self, other: object) -> bool:
        """A constant's value is unknown, so comparing it with a plain value is a use."""
        if isinstance(other, (str, bytes, int, float)):
            self._refuse()
        return isinstance(other, StandIn) and path_of(other.__name__) == path_of(self.__name__)

    def __hash__(self) -> int:
        return hash(path_of(self.__name__))

    def __repr__(self) -> str:
        return f"<{path_of(self.__name__)}, which minigraph leaves out>"
