"""This rank's part of a tensor. It lets the model and the optimizer treat sharded weights like plain ones."""

from typing import Any

from torch import Tensor


def local(tensor: Any) -> Tensor:
    """The part that this rank holds. Writing to it changes the tensor."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def region(tensor: Any) -> tuple[slice, ...]:
    """Where that part lies in the whole tensor: `whole[region(tensor)]` matches `local(tensor)`."""
    if not hasattr(tensor, "to_local"):
        return tuple(slice(0, size) for size in tensor.shape)
    (chunk,) = tensor.__create_chunk_list__()
    return tuple(slice(start, start + size) for start, size in zip(chunk.offsets, chunk.sizes, strict=True))
