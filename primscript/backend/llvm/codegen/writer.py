"""LLVM's syntax: types, constants, and the text of a module and its functions."""

import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple

from primscript.backend.runtime.failure import Failure
from primscript.backend.targets.cpu import Machine
from primscript.ir.core.dtype import DType
from primscript.ir.core.module import IRModule

_NAMED_TYPES = {"float16": "half", "float32": "float", "float64": "double", "handle": "ptr", "void": "void"}
# Unrolled loops repeat these many times, and LLVM takes longer to merge them than we do.
_ADDRESSING = ("add ", "mul ", "sext ", "getelementptr ")


class Value(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def value_type(dtype: DType) -> str:
    """bfloat16 is an i16, since lowering has left no arithmetic on it."""
    return vector(_NAMED_TYPES.get(dtype.scalar, f"i{dtype.bits}"), dtype.lanes)


def memory_type(dtype: DType) -> str:
    return vector("i8", dtype.lanes) if dtype.is_bool else value_type(dtype)


def overload(dtype: DType) -> str:
    """The suffix that picks an intrinsic's version for a type."""
    letter = "f" if dtype.is_float and dtype.scalar != "bfloat16" else "i"
    return f"{f'v{dtype.lanes}' if dtype.lanes > 1 else ''}{letter}{max(dtype.bits, 8)}"


def constant(value: float, dtype: DType) -> Value:
    if dtype.scalar == "bfloat16":
        text = str(struct.unpack("<hh", struct.pack("<f", value))[1])
    elif dtype.is_float:
        text = f"0x{struct.pack('>d', value).hex()}"
    elif dtype.kind == "handle":
        text = f"inttoptr (i64 {value} to ptr)"
    else:
        text = str(int(value))
    splat = f"splat ({value_type(dtype.scalar)} {text})"
    return Value(value_type(dtype), text if dtype.lanes == 1 else splat)


def lane_numbers(lanes: Sequence[int], element: str = "i32") -> Value:
    return Value(f"<{len(lanes)} x {element}>", f"<{', '.join(f'{element} {lane}' for lane in lanes)}>")


def escaped(data: bytes) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in data)


def c_string(text: str) -> Value:
    data = text.encode(errors="backslashreplace") + b"\0"
    return Value(f"[{len(data)} x i8]", f'c"{escaped(data)}"')


class ModuleWriter:
    def __init__(self, machine: Machine, lowered: IRModule) -> None:
        self.machine, self.lowered = machine, lowered
        self.symbols = {name: f"ps_kernel_{number}" for number, name in enumerate(lowered.kernels())}
        imports = (kernel.attrs.get("pragma_import_llvm", ()) for kernel in lowered.kernels().values())
        self.imported: list[str] = list(dict.fromkeys(itertools.chain(*imports)))  # LLVM texts to link in
        self.parts: list[str] = []
        self.failures: list[Failure] = []
        self.externs: set[str] = set()
        self.declared: dict[str, str] = {}
        self.numbers = itertools.count()

    def add_constant(self, value: Value, align: int = 1) -> Value:
        name = f"@constant.{next(self.numbers)}"
        self.parts.append(f"{name} = private unnamed_addr constant {value}, align {align}")
        return Value("ptr", name)

    def add_string(self, text: str) -> Value:
        return self.add_constant(c_string(text))

    @property
    def text(self) -> str:
        bits = self.machine.vector_bits
        options = f'nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        return "\n".join([*self.declared.values(), *self.parts, f"attributes #0 = {{ {options} }}", ""])


class FunctionWriter:
    def __init__(self, module: ModuleWriter) -> None:
        self.module = module
        self.slots: list[str] = []  # allocas, which belong in the entry block
        self.lines: list[str] = []
        self.block = "entry"
        self.computed: dict[str, Value] = {}  # in this block, by instruction
        self.numbers = itertools.count()

    def fresh(self, kind: str) -> Value:
        return Value(kind, f"%v{next(self.numbers)}")

    def emit(self, kind: str, instruction: str) -> Value:
        if (result := self.computed.get(instruction)) is None:
            result = self.fresh(kind)
            self.lines.append(f"  {instruction}" if kind == "void" else f"  {result.name} = {instruction}")
            if instruction.startswith(_ADDRESSING):
                self.computed[instruction] = result
        return result

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def slot(self, kind: str, align: int = 8) -> Value:
        result = self.fresh("ptr")
        self.slots.append(f"  {result.name} = alloca {kind}, align {align}")
        return result

    def label(self, hint: str) -> str:
        return f"{hint}{next(self.numbers)}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block, self.computed = label, {}

    def jump(self, label: str, then: str | None = None) -> None:
        """End the block with a jump, and go on writing at `then`, by default where it leads."""
        self.do(f"br label %{label}")
        self.start(then or label)

    def branch(self, test: Value, yes: str, no: str) -> None:
        """End the block with a test, and go on writing at `yes`."""
        self.do(f"br {test}, label %{yes}, label %{no}")
        self.start(yes)

    def call(self, kind: str, symbol: str, *args: Value, attributes: str = "") -> Value:
        """Call a function that another module defines."""
        name = f'@"{escaped(symbol.encode(errors="backslashreplace"))}"'
        types = ", ".join(arg.type for arg in args)
        self.module.declared.setdefault(name, f"declare {kind} {name}({types}) {attributes}")
        return self.emit(kind, f"call {kind} {name}({', '.join(map(str, args))})")

    def finish(self, header: str, attributes: str = "") -> None:
        lines = [f"define {header} {attributes} #0 {{", "entry:", *self.slots, *self.lines, "}"]
        self.module.parts.append("\n".join(lines))
