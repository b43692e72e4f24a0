"""What a caller must know of compiled C in order to call it."""

from dataclasses import dataclass
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.shapes import Shape

ALIGNMENT = 64  # the C aligns `packed` and `workspace` itself, so their sizes include this much slack
ACCOUNT_BYTES = 64  # a workspace starts with what templates/program/team.c.j2 keeps about its threads


@dataclass(frozen=True)
class Port:
    """An input or output, shaped as the caller sees it. In a signature an open size is None."""

    name: str
    shape: Shape
    dtype: DType = DType.FLOAT32

    def takes(self, shape: Shape) -> bool:
        return len(shape) == len(self.shape) and all(own in (size, None) for own, size in zip(self.shape, shape))


@dataclass(frozen=True)
class Signature:
    """With open sizes, the arena and the scratch are those of the typical size."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weight_floats: int  # the size of the weights, in units of four bytes whatever their types
    packed_bytes: int
    arena_bytes: int  # shared by the threads of one call
    scratch_bytes: int  # for each thread
    threads: int  # how many are worth using

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Signature":
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        ports: dict[str, Any] = {
            side: tuple(
                Port(**port | {"shape": tuple(port["shape"]), "dtype": DType(port["dtype"])}) for port in fields[side]
            )
            for side in ("inputs", "outputs")
        }
        return Signature(**fields | ports)

    @property
    def is_open(self) -> bool:
        return any(None in port.shape for port in self.inputs)

    @property
    def held_bytes(self) -> int:
        """What a caller keeps between calls."""
        return self.packed_bytes + self.workspace_bytes(self.threads)

    def workspace_bytes(self, threads: int) -> int:
        return self.arena_bytes + threads * self.scratch_bytes
