"""Arrays by name in a `.safetensors` file, the format of most published weights."""

import os
from pathlib import Path

import numpy as np

from minigraph.core.errors import DataLossError, NotFoundError
from minigraph.core.spec import Array
from minigraph.extras import import_extra
from minigraph.files import replacing

PathLike = str | os.PathLike[str]


def write_weights(arrays: dict[str, Array], path: PathLike) -> None:
    library = import_extra("safetensors.numpy", "safetensors")
    if Path(path).suffix != ".safetensors":
        raise ValueError(f"the file's name must end in .safetensors, unlike {str(path)!r}")
    content = library.save({key: np.asarray(array, order="C") for key, array in arrays.items()})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with replacing(Path(path)) as file:
        file.write(content)


def read_weights(path: PathLike) -> dict[str, Array]:
    library = import_extra("safetensors.numpy", "safetensors")
    import_extra("ml_dtypes", "safetensors")  # It teaches NumPy bfloat16.
    if not Path(path).is_file():
        raise NotFoundError(f"{path} is not a file")
    try:
        arrays = library.load_file(path)
    except import_extra("safetensors", "safetensors").SafetensorError as error:
        raise DataLossError(f"{path} is damaged, or is not a safetensors file: {error}") from None
    return {k: x.astype(np.float32) if x.dtype.name == "bfloat16" else x for k, x in arrays.items()}
