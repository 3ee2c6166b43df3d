"""The lines being written, and the names in use on them."""

import contextlib
import inspect
import keyword
import re
import unicodedata
from collections.abc import Container, Iterator
from typing import Any

from primscript.ir.core.module import IRModule
from primscript.ir.core.span import Comments

# What a script needs to mean what it usually does.
RESERVED = frozenset(
    (*keyword.kwlist, "T", "I", "R", "L", "range", "cls", "TypeVar", "Annotated", "int", "staticmethod")
)
MARK_START, MARK_STOP = "\0(", "\0)"  # Python source cannot hold a null, so these never clash


def identifier(name: str, fallback: str = "v") -> str:
    """A valid Python name that is as close to `name` as can be."""
    text = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", name))
    text = re.sub("^__+", "_", text) or fallback  # a class would mangle a name like `__x`
    text = text if text.isidentifier() else f"{fallback}{text}"
    return f"{text}_" if text in RESERVED else text


def quote(text: str) -> str:
    """A string literal, in double quotes."""
    escaped = ('\\"' if char == '"' else char if char == "'" else repr(char)[1:-1] for char in text)
    return f'"{"".join(escaped)}"'


class Page:
    def __init__(self, marked: tuple[object, object] | None = None) -> None:
        self.lines: list[str] = []
        self.imports: set[str] = set()
        self.dialect = "classic"
        self.module: IRModule | None = None
        self.module_name: str | None = None
        self.dims: dict[str, None] = {}  # the `T.Dim` classes that the typed dialect declares
        self.marked = marked  # a node to point at, and the statement or function that holds it
        self.undefined: dict[Any, None] = {}  # symbols that were used where nothing had defined them
        self._depth = 0
        self._names: dict[object, str] = {}
        self._taken: set[str] = set()
        self._suffixes: dict[str, int] = {}

    def write(self, text: str, beside: str = "") -> None:
        self.lines.append(f"{'    ' * self._depth}{text}{'  ' if beside else ''}{beside}" if text else "")

    def write_comments(self, lines: tuple[str, ...]) -> None:
        for line in lines:
            self.write(line)

    def write_doc(self, doc: str | None) -> None:
        if doc is None:
            return
        lines = doc.split("\n")
        plain = all(line.isprintable() for line in lines) and not re.search(r'\\|"""|"$', doc)
        if not plain or inspect.cleandoc(doc.replace("\n", "\n    ")).replace("\n    \n", "\n\n") != doc:
            self.write(quote(doc))
        elif len(lines) == 1:
            self.write(f'"""{doc}"""')
        else:
            self.write_comments((f'"""{lines[0]}', *lines[1:], '"""'))

    @contextlib.contextmanager
    def block(self, header: str, comments: Comments | None = None) -> Iterator[None]:
        """Write a header and indent what follows. An empty body becomes `pass`."""
        self.write(f"{header}:", comments.beside if comments else "")
        start = len(self.lines)
        self._depth += 1
        yield
        if all(line.lstrip().startswith("#") for line in self.lines[start:]):
            self.write("pass")
        self._depth -= 1

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Names defined inside are free again afterwards."""
        count, suffixes = len(self._names), self._suffixes
        self._suffixes = {}
        yield
        self._suffixes = suffixes
        while len(self._names) > count:
            self._taken.discard(self._names.popitem()[1])

    def define(self, symbol: object, hint: str, fallback: str = "v", avoid: Container[str] = ()) -> str:
        """Give a symbol a name that nothing in scope has, and that is not in `avoid`."""
        name = base = identifier(hint, fallback)
        while name in self._taken or name == self.module_name or name in avoid:
            self._suffixes[base] = self._suffixes.get(base, 0) + 1
            name = f"{base.rstrip('_')}_{self._suffixes[base]}"
        self._names[symbol] = name
        self._taken.add(name)
        return name

    def knows(self, symbol: object) -> bool:
        return symbol in self._names

    def name(self, symbol: object, hint: str) -> str:
        """A symbol's name. One that is defined outside what is printed gets its name on first use."""
        if symbol not in self._names:
            self.undefined[symbol] = None
            self.define(symbol, hint)
        return self._names[symbol]

    def mark(self, item: object, owner: object, text: str) -> str:
        hit = self.marked is not None and self.marked[0] is item and self.marked[1] is owner
        return f"{MARK_START}{text}{MARK_STOP}" if hit else text

    def text(self) -> str:
        standard = sorted(line for line in self.imports if line.startswith("from typing"))
        own = sorted(self.imports.difference(standard))
        if self.dialect == "tvm":  # its `from_source` takes no imports
            own = [f"# {line.replace('primscript', 'tvm').replace(' tir ', ' tirx ')}" for line in own]
        imports = "\n\n".join("\n".join(group) for group in (standard, own) if group)
        parts = [imports, *(f"class {name}(T.Dim): ..." for name in self.dims), "\n".join(self.lines)]
        return "\n\n\n".join(filter(None, parts)) + "\n"
