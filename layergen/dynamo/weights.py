"""Notices when weights change, without reading them at every call.

A tensor's version misses writes through `.data`. But PyTorch can mark a storage as copy-on-write, and any write clears
the mark. With no other owner, the storage is not even copied.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import count

import torch

_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_address = torch._C._data_address  # type: ignore[attr-defined]
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def places(weights: Sequence[torch.Tensor]) -> Hashable:
    """Tells one module's weights from another's. Dynamo itself guards their shapes and strides."""
    return (*map(_address, weights), *map(torch.Tensor.storage_offset, weights))


class Snapshot:
    """A copy of the weights that lie at some `places`."""

    _rounds = count()
    _last_round = next(_rounds)  # of marking, by any snapshot: it may hide a write from the others

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self.values = [weight.detach().clone() for weight in weights]
        self._mark(weights)

    def matches(self, weights: Sequence[torch.Tensor]) -> bool:
        if self._round == Snapshot._last_round:
            if all(map(_is_marked, weights)):
                return True
            doubtful = [pair for pair in zip(weights, self.values) if not _is_marked(pair[0])]
        else:
            doubtful = list(zip(weights, self.values))
        if not all(torch.equal(_bits(weight), _bits(value)) for weight, value in doubtful):
            return False
        self._mark(weights)
        return True

    def _mark(self, weights: Sequence[torch.Tensor]) -> None:
        for weight in weights:
            # NumPy, a mapped file or another process may write unseen. Those weights are compared at every call.
            if not _is_marked(weight) and weight.untyped_storage().resizable() and not weight.is_shared():
                with suppress(RuntimeError):  # another allocator's memory
                    torch._lazy_clone(weight.detach())
                    Snapshot._last_round = next(Snapshot._rounds)
        self._round = Snapshot._last_round


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """By which NaN equals itself."""
    return tensor.detach().view(_BITS.get(tensor.element_size(), tensor.dtype))
