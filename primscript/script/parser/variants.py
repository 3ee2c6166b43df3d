"""A kernel with dtype variables or optional parameters is parsed once for each choice of them."""

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.core import PrimFunc
from primscript.ir.core.calling import DEFAULTS
from primscript.ir.core.errors import Error, LimitError
from primscript.ir.core.generic import PARAMETERS, VARIANTS, GenericKernel
from primscript.script.parser.entry import Definition

_MOST_VARIANTS = 256


class Variant(dict[str, Any]):
    """The dtype of each variable, and whether each option is given. What it meets first, it chooses."""

    def __init__(self, *chosen: Any) -> None:
        super().__init__(*chosen)
        self.choices: dict[str, Sequence[Any]] = {}

    def choose(self, name: str, choices: Sequence[Any]) -> Any:
        self.choices[name] = choices
        return self.setdefault(name, choices[0])

    def omitted(self) -> list[str]:
        return [name for name, value in self.items() if value is False]


def with_variants(definition: Definition, parse: Callable[[Variant], PrimFunc]) -> PrimFunc | GenericKernel:
    func = parse(first := Variant())
    if not first:
        return func
    if math.prod(map(len, first.choices.values())) > _MOST_VARIANTS:
        raise LimitError(f"its dtypes and options make more than {_MOST_VARIANTS} variants", func.span)
    kernels, variants = dict[str, Any](), {}
    for values in itertools.product(*first.choices.values()):
        variant = Variant(zip(first, values, strict=True))
        words = [value for value in values if isinstance(value, str)] + [f"no_{n}" for n in variant.omitted()]
        name = "_".join([definition.name, *(words or ["all"])])
        try:
            kernels[name], variants[name] = func if variant == first else parse(variant), variant
        except Error as error:
            if not {True, False} <= set(values):  # or else two options go together
                error.message += f" (where {', '.join(f'{k} is {v or None}' for k, v in variant.items())})"
                raise
    written = inspect.signature(definition.function).parameters
    optional = [name for name in written if written[name].default is None]
    defaults = func.attrs.get(DEFAULTS, {}) | dict.fromkeys(optional)
    attrs = {PARAMETERS: list(written), VARIANTS: variants, DEFAULTS: defaults}
    return GenericKernel(kernels, attrs, name=definition.name, doc=func.doc)
