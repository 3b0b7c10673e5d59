"""A tiny data set in MNIST's format. An image's first pixel is its number."""

import gzip
import struct

import numpy as np


def write_mnist(folder, train=12, test=4, pack=gzip.compress, rename="{}.gz".format):
    for prefix, count in [("train", train), ("t10k", test)]:
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = np.zeros((count, 28, 28), np.uint8)
        images[:, 0, 0] = np.arange(count) % 256
        images[np.arange(count), labels + 1] = 255
        contents = {
            "images-idx3-ubyte": struct.pack(">4I", 2051, *images.shape) + images.tobytes(),
            "labels-idx1-ubyte": struct.pack(">2I", 2049, count) + labels.tobytes(),
        }
        for name, content in contents.items():
            (folder / rename(f"{prefix}-{name}")).write_bytes(pack(content))
    return folder


def write_idx_files(folder, train, test):
    """Write two pairs of images and labels, of any rank and any of the format's types."""
    codes = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}
    for prefix, pair in [("train", train), ("t10k", test)]:
        for part, array in zip(["images", "labels"], pair, strict=True):
            kind = array.dtype.str[1:]
            header = struct.pack(f">2x2B{array.ndim}I", codes[kind], array.ndim, *array.shape)
            path = folder / f"{prefix}-{part}-idx{array.ndim}-ubyte"
            path.write_bytes(header + array.astype(f">{kind}").tobytes())
    return folder
