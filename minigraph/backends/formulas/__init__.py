"""What ops compute for one element, in terms that belong to no processor.

`table.py` has each op's formula, and `values.py` turns a formula into data. A back end then spells
that out: in LLVM's language for the CPU (`compiled/`), or in CUDA C for the GPU (`cuda/`).
"""
