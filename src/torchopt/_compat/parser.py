"""The library's parser, called through its C interface. Unlike the bindings, that lets Python run meanwhile."""

from __future__ import annotations

import ctypes
import os
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_char_p, c_int8, c_size_t, c_uint64, c_void_p, py_object
from typing import Any

from torchopt._compat.library import BINDINGS_FILE, ir


class _Text(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("length", c_size_t))


_Handler = CFUNCTYPE(c_int8, c_void_p, c_void_p)
_library, _python = ctypes.CDLL(BINDINGS_FILE), ctypes.pythonapi
_parse = CFUNCTYPE(c_void_p, c_void_p, _Text)(("mlirModuleCreateParseFromFile", _library))
_attach = CFUNCTYPE(c_uint64, c_void_p, _Handler, c_void_p, c_void_p)(("mlirContextAttachDiagnosticHandler", _library))
_detach = CFUNCTYPE(None, c_void_p, c_uint64)(("mlirContextDetachDiagnosticHandler", _library))
_address_in = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", _python))
_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", _python))
_CONTEXT, _MODULE = b"torch_mlir.ir.Context._CAPIPtr", b"torch_mlir.ir.Module._CAPIPtr"
_HANDLED = 1


def parse_file_silently(path: str, context: Any) -> Any:
    """The module, or None if the parser had anything to say."""
    complaints: list[int] = []

    @_Handler
    def handler(diagnostic: int, _: int) -> int:
        complaints.append(diagnostic)
        return _HANDLED

    address, name = _address_in(context._CAPIPtr, _CONTEXT), os.fsencode(path)
    attached = _attach(address, handler, None, None)
    found = _parse(address, _Text(name, len(name)))
    _detach(address, attached)
    module = found and ir.Module._CAPICreate(_capsule(found, _MODULE, None))
    return None if complaints else module
