"""A kernel with dtype variables or optional buffers, as a module with one kernel for each choice."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from primscript.ir.core.arrays import untraced
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.calling import DEFAULTS, bind_arguments
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.module import IRModule, PrimFunc
from primscript.ir.core.node import ignored, node, replace, set_field

PARAMETERS = "ps.parameters"  # the names that a call takes; a variant lacks those that are None
VARIANTS = "ps.variants"  # for each kernel: the dtype of each variable, and whether each option is given


@node
class GenericKernel(IRModule):
    """Call it as a kernel: the arguments choose the variant."""

    caller: Callable[..., Any] | None = ignored(init=False, default=None)

    @property
    def __call__(self) -> Callable[..., Any]:
        if (caller := self.caller) is None:
            set_field(self, "caller", caller := dispatcher(self, self.__getitem__))
        return caller

    def specialize(self, param_map: Mapping[Any, Any]) -> Any:
        """Fix dtype variables, optional buffers (as None or True), and whatever a kernel's `specialize` does.

        The result is a plain kernel if one variant is left.
        """
        variants, values = self.attrs[VARIANTS], {getattr(k, "__name__", k): v for k, v in param_map.items()}
        for key, example in next(iter(variants.values())).items():
            if key in values:
                value = values.pop(key)
                wanted = value is not None if isinstance(example, bool) else dtype_of(value)
                offered = ", ".join(dict.fromkeys(str(choice[key]) for choice in variants.values()))
                variants = {name: choice for name, choice in variants.items() if choice[key] == wanted}
                if not variants:
                    raise TypeMismatchError(f"`{key}` of `{self.name}` is one of {offered}, not {wanted}")
        kernels = {name: self[name].specialize(values) for name in variants}
        if len(kernels) == 1:
            return replace(*kernels.values(), name=self.name)
        names = [name for name in self.attrs[PARAMETERS] if name not in values]
        return replace(self, functions=kernels, attrs=self.attrs | {VARIANTS: variants, PARAMETERS: names})


def parameters_of(generic: GenericKernel, variant: str) -> dict[int, Any]:
    """The variant's parameters, by their positions in a call of the generic kernel."""
    choice = generic.attrs[VARIANTS][variant]
    positions = [at for at, name in enumerate(generic.attrs[PARAMETERS]) if choice.get(name, True)]
    return dict(zip(positions, generic[variant].params, strict=False))


def arguments_of(generic: GenericKernel, args: Sequence[Any], keywords: Mapping[str, Any]) -> Sequence[Any]:
    names = generic.attrs[PARAMETERS]
    if len(args) == len(names) and not keywords:
        return args
    return bind_arguments(generic.name, names, generic.attrs.get(DEFAULTS, {}), args, keywords)


def variant_for(generic: GenericKernel, args: Sequence[Any]) -> PrimFunc:
    """The first variant that takes these arguments, as far as the variants differ."""
    left = {name: parameters_of(generic, name) for name in generic.attrs[VARIANTS]}
    for at, (name, arg) in enumerate(zip(generic.attrs[PARAMETERS], args, strict=True)):
        takes = {variant: _accepts(params.get(at)) for variant, params in left.items()}
        dtype = str(getattr(arg, "dtype", type(arg).__name__)).removeprefix("torch.")
        fits = ("None",) if arg is None else ("a number", dtype)
        if not (left := {variant: left[variant] for variant in left if takes[variant] in fits}):
            wanted = " or ".join(dict.fromkeys(takes.values()))
            about = f"argument {at + 1} of `{generic.name}`, `{name}`"
            raise TypeMismatchError(f"{about}: expected {wanted}, but found {dtype}")
    if len(left) > 1:
        raise TypeMismatchError(f"no array says which dtypes `{generic.name}` has; `specialize` it first")
    variant: PrimFunc = generic[next(iter(left))]
    return variant


def variant_key(args: Sequence[Any]) -> tuple[Any, ...]:
    """All that `variant_for` goes by, for remembering its answer."""
    return tuple([getattr(arg, "dtype", arg is None) for arg in args])


def _accepts(param: object) -> str:
    if isinstance(param, Buffer):
        return param.dtype.scalar
    return "None" if param is None else "a number"


def dispatcher(generic: GenericKernel, function_for: Callable[[str], Any]) -> Callable[..., Any]:
    """A function that passes each call to that of its variant."""
    chosen: dict[tuple[Any, ...], tuple[Callable[..., Any], list[int]]] = {}

    def call(*given: Any, **keywords: Any) -> Any:
        args = arguments_of(generic, given, keywords)
        if (found := chosen.get(key := variant_key(args))) is None:
            name = variant_for(generic, args).name
            found = chosen[key] = function_for(name), list(parameters_of(generic, name))
        function, positions = found
        return function(*args) if len(positions) == len(args) else function(*[args[at] for at in positions])

    return untraced(call)
