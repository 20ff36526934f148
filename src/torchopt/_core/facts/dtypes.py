"""Element types and PyTorch's promotion between them."""

from __future__ import annotations

_CATEGORIES = {"bool": 0, "int": 1, "quant": 1, "float": 2, "complex": 3}
BY_NAME: dict[str, DType] = {}
BY_CODE: dict[int, DType] = {}


class DType:
    """An element type. There is one object for each, so compare with `is`."""

    __slots__ = ("bits", "category", "code", "kind", "name", "signed", "torch_name")

    def __init__(self, name: str, code: int, torch_name: str, kind: str, bits: int, signed: bool = True) -> None:
        self.name = name  # as written in a Torch tensor type
        self.code = code  # PyTorch's ScalarType number, as `dtype` operands hold it; -1 if it has none
        self.torch_name = torch_name
        self.kind = kind  # "bool", "int", "float", "complex" or "quant"
        self.bits = bits
        self.signed = signed
        self.category = _CATEGORIES[kind]
        BY_NAME[name] = self
        if code >= 0:
            BY_CODE[code] = self

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def is_integral(self) -> bool:
        """True for integers and for bool."""
        return self.kind in ("int", "bool")

    def __repr__(self) -> str:
        return self.name


UINT8 = DType("ui8", 0, "uint8", "int", 8, signed=False)
INT8 = DType("si8", 1, "int8", "int", 8)
INT16 = DType("si16", 2, "int16", "int", 16)
INT32 = DType("si32", 3, "int32", "int", 32)
INT64 = DType("si64", 4, "int64", "int", 64)
FLOAT16 = DType("f16", 5, "float16", "float", 16)
FLOAT32 = DType("f32", 6, "float32", "float", 32)
FLOAT64 = DType("f64", 7, "float64", "float", 64)
COMPLEX32 = DType("complex<f16>", 8, "complex32", "complex", 32)
COMPLEX64 = DType("complex<f32>", 9, "complex64", "complex", 64)
COMPLEX128 = DType("complex<f64>", 10, "complex128", "complex", 128)
BOOL = DType("i1", 11, "bool", "bool", 1, signed=False)
QINT8 = DType("!torch.qint8", 12, "qint8", "quant", 8)
QUINT8 = DType("!torch.quint8", 13, "quint8", "quant", 8, signed=False)
QINT32 = DType("!torch.qint32", 14, "qint32", "quant", 32)
BFLOAT16 = DType("bf16", 15, "bfloat16", "float", 16)
FLOAT8_E5M2 = DType("f8E5M2", 23, "float8_e5m2", "float", 8)
FLOAT8_E4M3FN = DType("f8E4M3FN", 24, "float8_e4m3fn", "float", 8)
FLOAT8_E5M2FNUZ = DType("f8E5M2FNUZ", 25, "float8_e5m2fnuz", "float", 8)
FLOAT8_E4M3FNUZ = DType("f8E4M3FNUZ", 26, "float8_e4m3fnuz", "float", 8)
UINT16 = DType("ui16", 27, "uint16", "int", 16, signed=False)
UINT32 = DType("ui32", 28, "uint32", "int", 32, signed=False)
UINT64 = DType("ui64", 29, "uint64", "int", 64, signed=False)
FLOAT8_E8M0FNU = DType("f8E8M0FNU", 44, "float8_e8m0fnu", "float", 8, signed=False)

_COMPLEX_OF = {FLOAT16: COMPLEX32, BFLOAT16: COMPLEX64, FLOAT32: COMPLEX64, FLOAT64: COMPLEX128}
_REAL_OF = {COMPLEX32: FLOAT16, COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}


def dtype_named(name: str) -> DType:
    """The dtype written as `name`. One that PyTorch lacks, such as `si4`, is made on first use."""
    if name in BY_NAME:
        return BY_NAME[name]
    kind = "quant" if name.startswith("!") else "float" if name.startswith(("f", "tf")) else "int"
    digits = "".join(c if c.isdigit() else " " for c in name).split()
    return DType(name, -1, name, kind, int(digits[0]) if digits else 0, signed=not name.startswith("u"))


def complex_of(dtype: DType) -> DType:
    return dtype if dtype.is_complex else _COMPLEX_OF.get(dtype, COMPLEX64)


def real_of(dtype: DType) -> DType:
    return _REAL_OF.get(dtype, dtype)


def promote_types(a: DType, b: DType) -> DType:
    """The smallest dtype that holds both, as `torch.promote_types` has it."""
    if a is b:
        return a
    if a.category < b.category:
        a, b = b, a
    if a.is_complex and b.category >= 2:
        return complex_of(promote_types(real_of(a), real_of(b)))
    if a.category != b.category:
        return a
    if a.is_float:
        return FLOAT32 if a.bits == b.bits else a if a.bits > b.bits else b
    if a.signed == b.signed:
        return a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.signed else (b, a)
    return signed if signed.bits > unsigned.bits else dtype_named(f"si{min(2 * unsigned.bits, 64)}")


def widened(dtype: DType) -> DType:
    """The dtype to compute in, for a result of `dtype`."""
    if dtype is COMPLEX32:
        return COMPLEX64
    return FLOAT32 if dtype.is_float and dtype.bits < 32 else dtype
