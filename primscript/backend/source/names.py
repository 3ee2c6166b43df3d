"""The one place where users' names become identifiers of generated source."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Iterator

# The keywords of C, C++, OpenCL C and Metal, and the macros of their headers that are in lower case.
_KEYWORDS = """
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl complex concept const const_cast constant consteval constexpr constinit continue
    decltype default defined delete device do double dynamic_cast else enum errno explicit export extern false
    float for fragment friend generic global goto half i386 if imaginary inline int kernel linux local long
    main math_errhandling metal mutable namespace new noexcept not not_eq nullptr offsetof operator or or_eq
    pipe private protected public read_only read_write register reinterpret_cast requires restrict return
    short signed sizeof static static_assert static_cast std stderr stdin stdout struct switch template this
    thread thread_local threadgroup throw true try typedef typeid typename typeof uchar uint ulong uniform
    union unix unsigned ushort using vec_step vertex virtual void volatile while write_only xor xor_eq
    L_tmpnam L_ctermid P_tmpdir
"""
KEYWORDS = frozenset(_KEYWORDS.split())
# Whole families: our own helpers, vendors' names, and what a macro may be called.
_CLAIMED_START = re.compile(r"\d|ps\d*_|cl_|cuda[A-Z]|hip[A-Z]|M_[A-Z\d]")
_CLAIMED = re.compile(r"\w+_t|[A-Z]{2}[A-Z\d_]+|(u?(char|short|int|long)|bool|half|b?float|double)[\dx_u]+")
_LONGEST = 48


def identifiers(source: str) -> set[str]:
    """Every word of some source text that could be a name."""
    return set(re.findall(r"\b[A-Za-z_]\w*", source, re.ASCII))


def sanitize(hint: str) -> str:
    """ASCII letters, digits and single underscores, as close to `hint` as is safe."""
    plain = unicodedata.normalize("NFKD", hint).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[A-Za-z0-9]+", plain[:_LONGEST])) or "v"
    return f"v_{name}" if _CLAIMED_START.match(name) else name


class Names:
    """Hands out identifiers that differ from each other, from keywords and from `reserved`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._reserved = {*KEYWORDS, *reserved}
        self._taken: dict[str, None] = {}
        self._counts: dict[str, int] = {}

    def reserve(self, names: Iterable[str]) -> None:
        self._reserved.update(names)

    def fresh(self, hint: str) -> str:
        base = sanitize(hint)
        name = f"{base}_" if base in self._reserved or _CLAIMED.fullmatch(base) else base
        while name in self._taken or name in self._reserved:
            self._counts[base] = count = self._counts.get(base, 0) + 1
            name = f"{base}_{count}"
        self._taken[name] = None
        return name

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Names that are handed out inside are free again afterwards."""
        size, counts = len(self._taken), dict(self._counts)
        yield
        self._counts = counts
        while len(self._taken) > size:
            self._taken.popitem()
