"""The types of tensors' elements."""

from enum import StrEnum


class DType(StrEnum):
    """Its value is NumPy's name for it, which is also how manifests store it."""

    size: int  # in bytes
    c_type: str

    FLOAT32 = "float32", 4, "float"
    UINT8 = "uint8", 1, "uint8_t"
    INT8 = "int8", 1, "int8_t"
    INT16 = "int16", 2, "int16_t"
    INT32 = "int32", 4, "int32_t"
    INT64 = "int64", 8, "int64_t"
    BOOL = "bool", 1, "_Bool"
    FLOAT16 = "float16", 2, "uint16_t"  # its bits, since C11 has no such type

    def __new__(cls, name: str, size: int = 0, c_type: str = "") -> "DType":
        member = str.__new__(cls, name)
        member._value_, member.size, member.c_type = name, size, c_type
        return member

    @property
    def whole(self) -> bool:
        """Whether it holds only integers. False and True are 0 and 1."""
        return self not in (DType.FLOAT32, DType.FLOAT16)

    @property
    def trial_values(self) -> range:
        """The integers that made-up inputs hold. Any type but a byte may index a small table, or be a mask."""
        return {DType.UINT8: range(256), DType.INT8: range(-128, 128)}.get(self, range(2))

    @property
    def wide(self) -> bool:
        """Whether it holds integers that float32 cannot."""
        return self in (DType.INT32, DType.INT64)
