"""Help with the habits that people bring from NumPy, PyTorch and Keras. It changes no result.

Importing this adds the hints to the classes, so that their own source need not mention them.
"""

from minigraph.hints import arguments, foreign_names, lookalikes
from minigraph.ops import numpy_methods  # It adds methods that the hints wrap.

arguments.install()
foreign_names.install()
lookalikes.install()
