"""The "cuda" back end: ops on an NVIDIA GPU, through CuPy. `docs/gpu.md` has the whole story.

Most ops run their own NumPy kernels on CuPy's arrays (`kernels.py`). The others fill in one of a
few templates of CUDA C, which `launching.py` compiles. Importing their modules registers them.
`replay.py` then finds a plan's runs of steps that need not wait, and captures them as CUDA graphs.
"""

from minigraph.backends.cuda import draws, elementwise, products, sums, variables, windows
from minigraph.backends.cuda.elementwise import InOneKernel
from minigraph.backends.cuda.kernels import GpuKernel, arrays_of
from minigraph.backends.cuda.replay import compile_plan
