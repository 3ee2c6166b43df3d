"""Make parameters into constants.

def main(x, w): ...   ->   def main(x): w = R.const([1, 2]); ...
"""

from collections.abc import Mapping
from typing import Any

from primscript.ir.core import replace, rewrite
from primscript.ir.core.errors import TypeMismatchError, UnknownNameError, suggest
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.graph import expr as G
from primscript.ir.graph.compare import Fit, find_sizes, fits
from primscript.ir.passes.specialize import refold


def bind_params(module: IRModule, func_name: str, params: Mapping[Any, Any]) -> IRModule:
    """Make some tensor parameters of a function, given by name or by variable, into constants."""
    if not isinstance(params, Mapping):
        raise TypeMismatchError(f"expected a dict of parameters, but found {type(params).__name__}")
    result = replace(as_module(module))
    function = result[func_name]
    by_name = {param.name: param for param in function.params}
    given = {}
    for key, value in params.items():
        if (param := by_name.get(getattr(key, "name", key))) is None:
            raise UnknownNameError(f"`{func_name}` has no parameter `{key}`{suggest(str(key), by_name)}")
        given[param] = G.const(value)
    wanted, found = (tuple(part.struct_info for part in side) for side in (given, given.values()))
    sizes = find_sizes(wanted, found)
    for param, declared, info in zip(given, wanted, found, strict=True):
        if fits(info, rewrite(declared, refold, sizes)) is Fit.NEVER:
            raise TypeMismatchError(f"`{param.name}` is {declared}, but its value is {info}")
    bindings = G.BindingBlock(tuple(G.VarBinding(param, constant) for param, constant in given.items()))
    body = replace(function.body, blocks=(bindings, *function.body.blocks))
    kept = tuple(param for param in function.params if param not in given)
    result[func_name] = rewrite(replace(function, params=kept, body=body), refold, sizes)
    return result
