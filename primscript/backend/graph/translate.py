"""A graph function as straight-line Python, so that a kernel call costs little more than itself.

y = R.call_tir(cls.f, (x,), R.Tensor((n,), "float32"))   ->   v3 = empty((v1,), k2)
                                                              k4(v0, v3)

Nothing of the user's is written into the text: every name, number and message is a `k`.
"""

import functools
import itertools
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from primscript.backend.graph.values import ShapeTuple, Values
from primscript.backend.runtime.shapes import evaluate
from primscript.ir.core import E, IRModule, Node, find
from primscript.ir.core.errors import Error, LimitError, ProgramError, TypeMismatchError, reported_at
from primscript.ir.core.span import Span
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.ir.graph.compare import Fit, fits
from primscript.ir.graph.mutation import Mutation, Place, find_mutations
from primscript.ir.graph.operators.layout import VIEWS
from primscript.ir.graph.verify import uses

Check = tuple[str, I.StructInfo, str]  # a value's text, what it must be, and what to call it
Functions = Mapping[str, Callable[..., Any]]


def translate(module: IRModule, kernels: Functions, values: Values) -> Functions:
    """Each graph function of a legalized module, as users call it."""
    program = _Program(module, kernels, values)
    mutations = find_mutations(module.functions)
    for name, mutation in mutations.items():
        _Writer(program, module[name], mutation).write()
    exec(compile("\n".join(program.lines), "<graph>", "exec"), program.namespace)
    return {name: program.entry(module[name]) for name in mutations}


class _Program:
    def __init__(self, module: IRModule, kernels: Functions, values: Values) -> None:
        self.module, self.kernels, self.values = module, kernels, values
        self.lines: list[str] = []
        self.spans: list[Span | None] = []  # of each line
        methods = {name: getattr(values, name) for name in dir(values) if not name.startswith("_")}
        self.namespace: dict[str, Any] = {**methods, "ShapeTuple": ShapeTuple}
        self.functions = {name: f"f{at}" for at, name in enumerate(module.functions)}
        self.constants: dict[G.Constant, str] = {}

    def keep(self, value: Any) -> str:
        name = f"k{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def callee(self, name: str) -> str:
        name = self.module[name].name  # which refuses an unknown one
        return self.keep(self.kernels[name]) if name in self.kernels else self.functions[name]

    def entry(self, function: G.Function) -> Callable[..., Any]:
        run, count = self.namespace[self.functions[function.name]], len(function.params)
        outward = self.values.outward_as(function.ret_struct_info)

        def call(*args: Any) -> Any:
            if len(args) != count:
                takes = f"{count} arguments ({', '.join(param.name for param in function.params)})"
                raise TypeMismatchError(f"`{function.name}` takes {takes}, but is given {len(args)}")
            try:
                return outward(run(*args))
            except Error as error:
                error.span = error.span or self.failing_span(error)
                raise
            except RecursionError:
                raise LimitError(f"the calls that `{function.name}` makes nest too deep for Python") from None

        return call

    def failing_span(self, error: Error) -> Span | None:
        frames = traceback.walk_tb(error.__traceback__)
        spans = [self.spans[line - 1] for frame, line in frames if frame.f_globals is self.namespace]
        return spans[-1] if spans else None


class _Writer:
    def __init__(self, program: _Program, function: G.Function, mutation: Mutation) -> None:
        self.program, self.function, self.keep = program, function, program.keep
        self.mutation = mutation
        self.names: dict[Node, str] = {}  # variables, sizes, and extents that have been worked out
        self.counter = itertools.count()
        self.depth, self.span = 0, function.span

    def line(self, text: str) -> None:
        self.program.lines.append("    " * self.depth + text)
        self.program.spans.append(self.span)

    def new(self, text: str) -> str:
        name = f"v{next(self.counter)}"
        self.line(f"{name} = {text}")
        return name

    def write(self) -> None:
        function = self.function
        self.names.update({param: f"a{at}" for at, param in enumerate(function.params)})
        self.line(f"def {self.program.functions[function.name]}({', '.join(self.names.values())}):")
        self.depth = 1
        labels = {param: f"`{param.name}` of `{function.name}`" for param in function.params}
        self.match({param: (self.names[param], param.struct_info, what) for param, what in labels.items()})
        self.copy_constants()
        self.with_storage(function.body)
        if fits(function.body.struct_info, function.ret_struct_info) is not Fit.ALWAYS:
            self.span = function.span
            what = f"the result of `{function.name}`"
            self.match({function.body: ("result", function.ret_struct_info, what)})
        self.line("return result")

    def copy_constants(self) -> None:
        """A constant that this call or its caller may write must be the same again in the next call."""
        for value, _ in self.mutation.written | self.mutation.returned:
            if isinstance(value, G.Constant) and value not in self.names:
                self.names[value] = self.new(f"copy({self.keep(value.data)})")

    def with_storage(self, body: G.SeqExpr) -> None:
        """Storage outlives a call, but calls that overlap must each have their own."""
        if not any(G.is_call(call, "memory.alloc_storage") for call in find(body, G.Call)):
            self.sequence(body, "result")
            return
        spare = self.keep([])
        self.line(f"try: kept = {spare}.pop()")
        self.line("except IndexError: kept = {}")
        self.sequence(body, "result")
        self.line(f"{spare}.append(kept)")

    def sequence(self, sequence: G.SeqExpr, target: str) -> None:
        for binding, finished in zip(sequence.bindings, _last_uses(sequence), strict=True):
            self.span = binding.span
            with reported_at(binding.span):
                self.binding(binding)
            if finished:
                self.line(f"del {', '.join(self.names[var] for var in finished)}")
        self.line(f"{target} = {self.value(sequence.body)}")

    def binding(self, binding: G.Binding) -> None:
        value, var = binding.value, binding.var
        if isinstance(value, G.If):
            self.names[var] = self.branches(value)
        else:
            self.names[var] = self.call(value) if isinstance(value, G.Call) else self.new(self.value(value))
        if isinstance(binding, G.MatchCast):
            self.match({var: (self.names[var], binding.struct_info, f"the value for `{var.name}`")})
        elif fits(value.struct_info, var.struct_info) is not Fit.ALWAYS:
            self.match({var: (self.names[var], var.struct_info, f"the value for `{var.name}`")})

    def branches(self, value: G.If) -> str:
        test, target, outer = self.value(value.cond), f"v{next(self.counter)}", len(self.names)
        for header, branch in ((f"if truth({test}):", value.true_branch), ("else:", value.false_branch)):
            self.line(header)
            self.depth += 1
            self.sequence(branch, target)
            self.depth -= 1
            while len(self.names) > outer:
                self.names.popitem()
        return target

    # Values

    def value(self, value: G.Expr) -> str:
        match value:
            case G.Constant() if value not in self.names:
                if value not in self.program.constants:
                    self.program.constants[value] = self.keep(self.program.values.constant(value.data))
                return self.program.constants[value]
            case G.Tuple():
                return _tuple(map(self.value, value.fields))
            case G.TupleGetItem():
                return f"{self.value(value.tuple_value)}[{value.index}]"
            case G.ShapeExpr():
                return f"ShapeTuple({_tuple(map(self.number, value.values))})"
            case G.PrimValue():
                return self.number(value.value)
            case G.StringImm():
                return self.keep(value.value)
            case G.ExternFunc():
                name, program = value.global_symbol, self.program
                return self.keep(program.values.extern(name, program.kernels.get(name)))
            case G.GlobalVar():
                return self.program.callee(value.name_hint)
        return self.names[value]

    def number(self, expr: E.PrimExpr) -> str:
        if isinstance(expr, E.IntImm | E.FloatImm):
            return self.keep(bool(expr.value) if expr.dtype.is_bool else expr.value)
        if expr not in self.names:
            sizes = find(expr, E.Var)

            @functools.lru_cache(256)
            def compute(*given: Any) -> Any:
                return evaluate(expr, dict(zip(sizes, given, strict=True)))

            arguments = ", ".join(self.names[size] for size in sizes)
            self.names[expr] = self.new(f"{self.keep(compute)}({arguments})")
        return self.names[expr]

    def shape(self, extents: Iterable[E.PrimExpr]) -> str:
        """The shape of a new tensor."""
        for extent in extents:
            if not isinstance(extent, E.IntImm):
                name = self.number(extent)
                self.line(f"if {name} < 0: negative({self.keep(extent)}, {name})")
        return _tuple(map(self.number, extents))

    def layout(self, info: Any) -> str:
        return f"{self.shape(info.shape)}, {self.keep(self.program.values.element(info.dtype))}"

    # Calls

    def call(self, call: G.Call) -> str:
        """Write the call, and give the variable that holds its result."""
        if not isinstance(call.op, G.Op):
            return self.call_function(call, call.op, call.args)
        if call.op.name in ("call_packed", "call_pure_packed"):
            return self.call_function(call, call.args[0], call.args[1:])
        if call.op.name in ("call_tir", "call_dps_packed"):
            return self.call_into(call)
        return self.new(self.builtin(call.op.name, call))

    def builtin(self, name: str, call: G.Call) -> str:
        info = call.struct_info
        if name in VIEWS:
            return f"view({self.value(call.args[0])}, {self.shape(I.extents_of(info) or ())})"
        if name == "memory.alloc_tensor":
            return f"place({self.layout(info)}, {self.value(call.args[0])})"
        args = list(map(self.value, call.args))
        match name:
            case "memory.alloc_storage":
                return f"storage(kept, {next(self.counter)}, {args[0]})"
            case "shape_of":
                return f"ShapeTuple({args[0]}.shape)"
            case "print":
                return f"print(text({self.keep(call.attrs['format'])}, {_tuple(args)})) or ()"
            case "assert_op":
                return f"check({args[0]}, {self.keep(call.attrs['format'])}, {args[1]}) or ()"
        raise ProgramError(f"R.{name} has no kernel")

    def call_into(self, call: G.Call) -> str:
        callee, inputs, *more = call.args
        assert isinstance(inputs, G.Tuple)
        outputs = [self.new(f"empty({self.layout(info)})") for info in I.leaves(call.struct_info)]
        sizes = [self.number(size) for shape in more for size in I.extents_of(shape.struct_info) or ()]
        self.line(f"{self.value(callee)}({', '.join([*map(self.value, inputs.fields), *outputs, *sizes])})")
        return self.new(_tuple(outputs)) if isinstance(call.struct_info, I.TupleStructInfo) else outputs[0]

    def call_function(self, call: G.Call, callee: G.Expr, args: Iterable[G.Expr]) -> str:
        text = f"{self.value(callee)}({', '.join(map(self.value, args))})"
        if isinstance(callee, G.GlobalVar):  # a graph function checks its own result, and a kernel has none
            return self.new(f"{text} or ()" if callee.name_hint in self.program.kernels else text)
        result = self.new(text)
        what = f"the result of `{getattr(callee, 'global_symbol', callee)}`"
        self.match({call: (result, call.struct_info, what)})
        return result

    # Checks

    def match(self, checks: Mapping[G.Expr, Check]) -> None:
        """Check kinds, ranks and dtypes; then bind the new sizes; then compare extents."""
        rows = [row for value, check in checks.items() for row in self.convert((value, ()), *check)]
        unproved = [row for row in rows if not self.bind_sizes(*row[:2])]
        for text, info, what in unproved:
            extents = I.extents_of(info) or ()
            wanted = _tuple(map(self.number, extents))
            sizes = (f"{self.keep(size.name)}: {self.names[size]}" for size in find(extents, E.Var))
            about = f"{self.keep(what)}, {self.keep(info)}, {{{', '.join(sizes)}}}"
            self.line(f"if {text} != {wanted}: mismatch({wanted}, {text}, {about})")

    def bind_sizes(self, text: str, info: I.StructInfo) -> bool:
        """Take the new sizes from a tuple of extents. True if that leaves nothing to compare."""
        extents, known = I.extents_of(info) or (), len(self.names)
        for at, extent in enumerate(extents):
            if isinstance(extent, E.Var) and extent not in self.names:
                self.names[extent] = self.new(f"{text}[{at}]")
        return len(self.names) - known == len(extents)

    def convert(self, place: Place, name: str, info: I.StructInfo, what: str) -> list[Check]:
        """Check all but the extents, and give a check for each tuple of those."""
        label = self.keep(what)
        match info:
            case I.TupleStructInfo():
                whole = self.new(f"fields({name}, {len(info.fields)}, {label})")
                parts = [self.new(f"{whole}[{at}]") for at in range(len(info.fields))]
                rows = []
                for at, (part, field) in enumerate(zip(parts, info.fields, strict=True)):
                    rows += self.convert((place[0], (*place[1], at)), part, field, f"field {at} of {what}")
                self.line(f"{name} = {_tuple(parts)}")
                return rows
            case I.TensorStructInfo():
                dtype = self.keep(self.program.values.element(info.dtype) if info.dtype else None)
                method = "output" if self.mutation.writes(*place) else "tensor"
                self.line(f"{name} = {method}({name}, {dtype}, {info.ndim}, {label})")
                return [(f"{name}.shape", info, f"the shape of {what}")]
            case I.ShapeStructInfo():
                self.line(f"{name} = shape({name}, {info.ndim}, {label})")
                return [(name, info, what)]
            case I.PrimStructInfo():
                self.line(f"{name} = number({name}, {self.keep(info.dtype)}, {label})")
                return [(f"({name},)", info, what)]
            case I.FuncStructInfo():
                self.line(f"{name} = function({name}, {label})")
        return []


def _last_uses(sequence: G.SeqExpr) -> list[list[G.Var]]:
    """For each binding, the variables with memory of their own that nothing reads after it."""
    bindings, returned = sequence.bindings, set(uses(sequence.body))
    last = {var: at for at, binding in enumerate(bindings) for var in (binding.var, *uses(binding.value))}
    finished: list[list[G.Var]] = [[] for _ in bindings]
    for binding in bindings:
        if binding.var not in returned and not G.is_call(binding.value, "memory.alloc_tensor"):
            finished[last[binding.var]].append(binding.var)
    return finished


def _tuple(parts: Iterable[str]) -> str:
    return f"({''.join(f'{part}, ' for part in parts)})"
