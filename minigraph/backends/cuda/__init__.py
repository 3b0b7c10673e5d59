"""The "cuda" back end: ops on an NVIDIA GPU, through CuPy. `docs/gpu.md` has the whole story.

Most ops run their own NumPy kernels on CuPy's arrays (`kernels.py`). The others fill in one of a
few templates of CUDA C, which `launching.py` compiles. Importing their modules registers them.
`plans.py` then finds the runs of steps that `replay.py` can capture as CUDA graphs.
"""

from minigraph.backends.cuda import draws, elementwise, products, sums, variables, windows
from minigraph.backends.cuda.elementwise import InOneKernel
from minigraph.backends.cuda.kernels import GpuKernel, arrays_of
from minigraph.backends.cuda.plans import compile_plan
