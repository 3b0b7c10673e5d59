"""Write TensorFlow's signatures of the paths on standard input into `tensorflow.tsv`.

With `$TF_PYTHON` a Python 3.7 that has `tensorflow==1.15.5`:

    python -m tests.compat.signatures.names | $TF_PYTHON tests/compat/signatures/record.py
"""

import functools
import pathlib
import sys

import tensorflow as tf
from describe import describe

lines = []
for path in sys.stdin.read().split():
    _, *parents, name = path.split(".")
    try:
        owner = functools.reduce(getattr, parents, tf)
        parameters = describe(getattr(owner, name), owner)
    except AttributeError:
        continue
    if parameters is not None:
        lines.append(f"{path}\t{' '.join(parameters)}".rstrip() + "\n")
pathlib.Path(__file__).with_name("tensorflow.tsv").write_text("".join(lines), encoding="utf-8")
