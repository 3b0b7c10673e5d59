"""TensorFlow's other names for ordinary ops."""

from minigraph.compat.tables import Table

# For a module such as "tf" or "tf.nn", what gathers more names for it. These take precedence over
# those in `modules.py`, and a module that is not there is a new one.
MORE: Table = {}
