"""What a library says about itself: its kernels, their failures, and the processor that it needs.

It is JSON in the library's data, so it survives `strip`, and is read before any code is loaded.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.failure import Failure
from primscript.backend.runtime.module import public_names
from primscript.backend.source.names import Names
from primscript.ir.analysis.writes import written_params
from primscript.ir.core import Buffer, E, IRModule, Node, PrimFunc, S, errors
from primscript.ir.core.calling import DEFAULTS, RESULTS
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.errors import TargetError
from primscript.ir.core.node import post_order
from primscript.ir.core.span import Span
from primscript.ir.core.target import Target

# It is part of every symbol, so a header and a library that disagree do not link.
ABI_VERSION = 1
LOADED = "loaded_from_library"  # the attribute of a module whose kernels have no bodies
_INTERFACE_ATTRS = ("global_symbol", "tir.noalias", DEFAULTS, RESULTS)
_MARK = "primscript library, ABI "
_KINDS = (*vars(E).values(), Buffer, PrimFunc, S.SeqStmt)
_NODES = {kind.__name__: kind for kind in _KINDS if isinstance(kind, type) and issubclass(kind, Node)}


@dataclass(frozen=True)
class Kernel:
    """A public kernel. `interface` has its parameters and no body."""

    interface: PrimFunc
    c_name: str
    written: frozenset[int]

    @property
    def symbol(self) -> str:
        return f"ps{ABI_VERSION}_{self.c_name}"

    def signature(self) -> Signature:
        return Signature(self.interface, written=self.written)


def public_kernels(program: IRModule, prefix: str) -> dict[str, Kernel]:
    """The kernels that can be called from outside, with C names that begin with `prefix`."""
    funcs = program.kernels()
    names, kernels = Names({f"{prefix}_{word}" for word in ("message", "manifest")}), {}
    for name in public_names(program):
        func = funcs[name]
        kept = {key: value for key, value in func.attrs.items() if key in _INTERFACE_ATTRS}
        interface = PrimFunc(func.params, S.SeqStmt(), func.ret_type, kept, name=name)
        c_name = names.fresh(f"{prefix}_{kept.get('global_symbol', name)}")
        kernels[name] = Kernel(interface, c_name, written_params(func, program))
    return kernels


@dataclass(frozen=True)
class Manifest:
    target: Target
    kernels: dict[str, Kernel]
    failures: list[Failure]
    triple: str = ""
    features: frozenset[str] = frozenset()

    @property
    def program(self) -> IRModule:
        return IRModule({name: kernel.interface for name, kernel in self.kernels.items()}, {LOADED: True})

    def text(self) -> str:
        """One line of ASCII."""
        kernels = [(_encode(k.interface), k.c_name, sorted(k.written)) for k in self.kernels.values()]
        failures = [(f.error.__name__, f.message, _place(f.span)) for f in self.failures]
        fields = self.target.export(), kernels, failures, self.triple, sorted(self.features)
        return f"{_MARK}{ABI_VERSION}:{json.dumps(fields, separators=(',', ':'))}"

    @staticmethod
    def find(data: bytes, where: str) -> Manifest:
        """The manifest in the bytes of a library, which `where` names."""
        _, found, rest = data.partition(_MARK.encode())
        version, _, text = rest.partition(b"\0")[0].decode(errors="replace").partition(":")
        if not found:
            raise TargetError(f"{where} was not written by primscript's `export_library`")
        if version != str(ABI_VERSION):
            raise TargetError(
                f"{where} has ABI {version[:8]}, but this primscript loads ABI {ABI_VERSION}; "
                "upgrade primscript, or export the library again with this one"
            )
        try:
            target, kernels, failures, triple, features = json.loads(text)
            decoded = (Kernel(_decode(nodes), c_name, frozenset(at)) for nodes, c_name, at in kernels)
            named = {kernel.interface.name: kernel for kernel in decoded}
            known = [Failure(vars(errors)[kind], text, at and Span(*at)) for kind, text, at in failures]
            return Manifest(Target(target), named, known, str(triple), frozenset(features))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise TargetError(f"{where} is damaged: its description cannot be read ({error})") from None


@dataclass(frozen=True)
class Output:
    """What an export is to be."""

    prefix: str = "kernel"  # of its C names
    suffix: str = ".so"
    cc: str | None = None
    options: Sequence[str] = ()

    @property
    def manifest_symbol(self) -> str:
        return f"ps{ABI_VERSION}_{self.prefix}_manifest"


def _place(span: Span | None) -> tuple[Any, ...] | None:
    if span is None:
        return None
    return astuple(replace(span, part=None if span.part is None else str(span.part)))


def _encode(root: Node) -> list[Any]:
    """Each node as its class and its fields, children first. `{"": n}` refers to the nth."""
    order = post_order(root)
    numbers = {item: {"": number} for number, item in enumerate(order)}

    def plain(value: Any) -> Any:
        if isinstance(value, Node):
            return numbers[value]
        return list(map(plain, value)) if isinstance(value, tuple) else value

    return [
        (type(item).__name__, {k: plain(getattr(item, k)) for k in item.plan.arguments if k != "span"})
        for item in order
    ]


def _decode(encoded: list[Any]) -> PrimFunc:
    nodes: list[Any] = []

    def field(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(field(name, part) for part in value)
        if isinstance(value, dict) and "" in value:
            return nodes[value[""]]
        return dtype_of(value) if name in ("dtype", "ret_type") else value

    for kind, fields in encoded:
        nodes.append(_NODES[kind](**{name: field(name, value) for name, value in fields.items()}))
    func: PrimFunc = nodes[-1]
    return func
