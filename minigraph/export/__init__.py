"""Writing a model for other programs to run."""

from minigraph.export.model import to_onnx

__all__ = ["to_onnx"]
