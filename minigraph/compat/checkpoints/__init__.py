"""Reading the checkpoints that TensorFlow 1.x writes, without TensorFlow.

`table.py` splits an `.index` file into records, and decodes them. `bundle.py` follows them to the
arrays in the `.data-*` files, and `names.py` tells which array is for which variable.
"""
