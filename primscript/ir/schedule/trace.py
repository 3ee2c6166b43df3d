"""The record of a schedule's steps. It prints as Python, and saves as JSON that is never evaluated."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from primscript.ir.core import E, ops
from primscript.ir.core.errors import Error, ScheduleError
from primscript.ir.core.intrinsics import INFIX, call
from primscript.ir.schedule.handles import BlockRV, Handle
from primscript.ir.schedule.layout import IndexMap

if TYPE_CHECKING:
    from primscript.ir.schedule.schedule import Schedule

FORMAT, VERSION = "primscript-trace", 1
STEPS: dict[str, str | None] = {}  # the methods that a trace may call, each with its starred parameter
_OPERATORS: dict[str, Any] = {kind.symbol: kind for kind in (E.Add, E.Sub, E.Mul, E.FloorDiv, E.FloorMod)}
_OPERATORS |= {"min": E.Min, "max": E.Max}


@dataclass(frozen=True)
class Step:
    """One call, as plain data. A handle is {"name": "l3"}; see `encode` for the rest."""

    name: str
    args: dict[str, Any]
    results: str | list[str] | None = None

    def as_python(self) -> str:
        starred = STEPS.get(self.name)
        words = [_python(item) for item in self.args.get(starred or "", ())]
        words += [f"{key}={_python(value)}" for key, value in self.args.items() if key != starred]
        names = self.results
        if isinstance(names, list):
            names = ", ".join(names) + "," * (len(names) == 1)
        return f"{f'{names} = ' if names else ''}sch.{self.name}({', '.join(words)})"


@dataclass
class Trace:
    insts: list[Step] = field(default_factory=list)

    def _steps(self, remove_postproc: bool) -> Iterator[Step]:
        return itertools.takewhile(lambda s: not (remove_postproc and s.name == "enter_postproc"), self.insts)

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """Lines that repeat the steps on a schedule named `sch`."""
        return [step.as_python() for step in self._steps(remove_postproc)]

    def __str__(self) -> str:
        lines = self.as_python() or ["pass"]
        imports = "from primscript import tir\n\n\n" if any("tir." in line for line in lines) else ""
        return imports + "def apply_trace(sch):\n" + "".join(f"    {line}\n" for line in lines)

    def show(self) -> None:
        print(self, end="")

    def as_json(self, remove_postproc: bool = False) -> dict[str, Any]:
        """Plain data for `json.dump`."""
        steps = [{"step": s.name, "args": s.args, "results": s.results} for s in self._steps(remove_postproc)]
        return {"format": FORMAT, "version": VERSION, "steps": steps}

    @staticmethod
    def from_json(json_obj: Any) -> Trace:
        """A trace from what `as_json` gave, or from its text."""
        try:
            data = json.loads(json_obj) if isinstance(json_obj, str | bytes) else json_obj
            if data["format"] != FORMAT:
                raise ValueError(f"its format is {data['format']!r}")
            if (version := data["version"]) > VERSION:
                raise ValueError(f"its version is {version}, and this primscript reads up to {VERSION}")
            return Trace([Step(str(row["step"]), dict(row["args"]), row["results"]) for row in data["steps"]])
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise ScheduleError(f"this is not a trace that can be read: {error}") from None

    @staticmethod
    def apply_json_to_schedule(json_obj: Any, sch: Schedule) -> None:
        Trace.from_json(json_obj).apply_to_schedule(sch)

    def apply_to_schedule(self, sch: Schedule, remove_postproc: bool = False) -> None:
        """Repeat the steps. If one fails, the schedule is left as it was."""
        trial, names = sch.copy(), {}  # type: ignore[var-annotated]
        for number, step in enumerate(self._steps(remove_postproc), 1):
            try:
                _replay(step, trial, names)
            except Error:
                raise
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                where = f"step {number} of the trace, `{step.name}`"
                raise ScheduleError(f"{where}, is damaged: {error!r}") from None
        vars(sch).update(vars(trial))


def _replay(step: Step, sch: Schedule, names: dict[str, Any]) -> None:
    starred = STEPS[step.name]
    sizes = {var.name: var for func in sch.mod.kernels().values() for var in (*func.params, *func.sizes)}
    args = {key: _decode(value, names, sizes) for key, value in step.args.items()}
    result = getattr(sch, step.name)(*args.pop(starred or "", ()), **args)
    if isinstance(step.results, list):
        names.update(zip(step.results, result, strict=True))
    elif step.results:
        names[step.results] = result


def name_for(result: object, number: int) -> str:
    return f"{'b' if isinstance(result, BlockRV) else 'l' if isinstance(result, Handle) else 'v'}{number}"


def encode(value: Any, names: dict[Any, str]) -> Any:
    """An argument as plain data."""
    if isinstance(value, Handle | E.Var):
        if isinstance(value, Handle) and value not in names:
            raise ScheduleError(f"{value!r} belongs to another schedule")
        return {"name": names[value]} if value in names else {"size": value.name}
    if isinstance(value, list | tuple):
        return [encode(item, names) for item in value]
    if isinstance(value, dict):
        return {"dict": [[key, encode(item, names)] for key, item in value.items()]}
    if isinstance(value, IndexMap):
        own = {var: f"i{n}" for n, var in enumerate(value.initial_indices)}
        return {"lambda": list(own.values()), "gives": encode(value.final_indices, names | own)}
    if isinstance(value, E.PrimExpr):
        return _encode_expr(value, names)
    if value is None or isinstance(value, str | int | float):
        return value
    if ops.is_operand(value):
        return encode(ops.as_expr(value), names)
    raise ScheduleError(f"a step cannot take {type(value).__name__}")


def _encode_expr(value: E.PrimExpr, names: dict[Any, str]) -> Any:
    if isinstance(value, E.IntImm | E.FloatImm | E.StringImm):
        return value.value
    if isinstance(value, E.Cast) and value.dtype.is_int:
        return encode(value.value, names)
    symbols = {kind: symbol for symbol, kind in _OPERATORS.items()}
    symbol = symbols.get(type(value), getattr(value, "op", None))
    if symbol not in (*_OPERATORS, *INFIX):
        raise ScheduleError(f"a step takes only integer arithmetic, which `{value}` is not")
    return {"op": symbol, "of": encode(getattr(value, "args", None) or (value.a, value.b), names)}  # type: ignore[attr-defined]


def _decode(data: Any, names: dict[str, Any], sizes: dict[str, Any]) -> Any:
    if isinstance(data, list):
        return [_decode(item, names, sizes) for item in data]
    if not isinstance(data, dict):
        return data
    if "dict" in data:
        return {key: _decode(item, names, sizes) for key, item in data["dict"]}
    if "lambda" in data:
        own = {name: E.Var(name) for name in data["lambda"]}
        results = _decode(data["gives"], names | own, sizes)
        return IndexMap(tuple(own.values()), tuple(map(ops.as_expr, results)))
    if "op" in data:
        op, operands = data["op"], _decode(data["of"], names, sizes)
        return call(op, *operands) if op in INFIX else ops.binary(_OPERATORS[op], *operands)
    return sizes[data["size"]] if "size" in data else names[data["name"]]


def _python(data: Any) -> str:
    if isinstance(data, list):
        return f"[{', '.join(map(_python, data))}]"
    if isinstance(data, float) and data - data != 0:
        return f'float("{data}")'
    if isinstance(data, str) and data.isprintable():
        return json.dumps(data, ensure_ascii=False)
    if not isinstance(data, dict):
        return repr(data)
    if "dict" in data:
        return "{" + ", ".join(f"{_python(key)}: {_python(item)}" for key, item in data["dict"]) + "}"
    if "lambda" in data:
        return f"lambda {', '.join(data['lambda'])}: {_python(data['gives'])}"
    if "op" in data:
        op = data["op"]
        a, b = (f"({_python(x)})" if isinstance(x, dict) and "op" in x else _python(x) for x in data["of"])
        return f"tir.{op}({a}, {b})" if op in ("min", "max") else f"{a} {INFIX.get(op, op)} {b}"
    return f"sch.get_size({_python(data['size'])})" if "size" in data else str(data["name"])
