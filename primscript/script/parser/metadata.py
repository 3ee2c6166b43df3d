"""The constants and strings that TVM keeps out of a print, which refers to them as `metadata[kind][0]`.

With `show_meta=True`, TVM 0.27 writes them above the script as `metadata = tvm.ir.load_json("...")`.
"""

import base64
import json
import struct
from typing import Any, NoReturn

from primscript.ir.core.dtype import dlpack_dtype
from primscript.ir.core.errors import ScriptError

# A tensor is this header, its extents, its size in bytes, and its elements.
_HEADER = struct.Struct("<24xiBBH")  # rank, and DLPack's kind, bits and lanes


class Omitted:
    """What `metadata` means in a print that lacks it."""

    def __getitem__(self, kind: object) -> NoReturn:
        raise ScriptError("TVM left this value out of the print; print it with script(show_meta=True)")


def load_json(text: str) -> Any:
    try:
        graph = json.loads(text)
        return _value(graph["nodes"], graph["root_index"])
    except (LookupError, TypeError, struct.error, json.JSONDecodeError):
        raise ScriptError("this metadata is not in the format that TVM 0.27 prints") from None


def _value(nodes: list[Any], index: int) -> Any:
    kind, data = nodes[index]["type"], nodes[index].get("data")
    match kind:
        case "ffi.String":
            return data
        case "ffi.Array":
            return [_value(nodes, part) for part in data]
        case "ffi.Map":
            parts = [_value(nodes, part) for part in data]
            return dict(zip(parts[::2], parts[1::2], strict=True))
        case "ffi.Tensor":
            return _constant(base64.b64decode(data))
        case "ir.GenericConst" | "ir.StringImm":
            return _value(nodes, data["value"])
    raise ScriptError(f"metadata can hold constants and strings, but not {kind}")


def _constant(blob: bytes) -> Any:
    from primscript.script.ir_builder.relax.values import const_from_bytes  # kernels alone do not load graphs

    rank, kind, bits, _ = _HEADER.unpack_from(blob)
    *shape, size = struct.unpack_from(f"<{rank + 1}q", blob, _HEADER.size)
    return const_from_bytes(blob[len(blob) - size :], shape, dlpack_dtype(kind, bits))
