"""Showing a script, or the difference of two, to a person."""

import difflib
import os
import sys

from primscript.script.printer.module import print_script


def show(item: object, dialect: str) -> None:
    _show(print_script(item, dialect), "python")


def html(item: object) -> str:
    """The highlighted script, for a notebook."""
    return _highlighted(print_script(item), "python", "html")


def difference(before: object, after: object, dialect: str = "classic") -> str:
    """A unified diff of two programs' scripts. It is empty if they print alike."""
    old, new = (print_script(item, dialect).splitlines(keepends=True) for item in (before, after))
    return "".join(difflib.unified_diff(old, new, "before", "after"))


def show_difference(before: object, after: object) -> None:
    _show(difference(before, after) or "(no change)\n", "diff")


def _show(text: str, language: str) -> None:
    # A notebook has imported IPython already, and only its shell has a kernel.
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        from IPython.display import display

        display({"text/plain": text, "text/html": _highlighted(text, language, "html")}, raw=True)
    elif sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        print(_highlighted(text, language, "terminal"), end="")
    else:
        print(text, end="")


def _highlighted(text: str, language: str, medium: str) -> str:
    from pygments import highlight, lexers
    from pygments.formatters import HtmlFormatter, TerminalFormatter

    formatter = HtmlFormatter(noclasses=True, nobackground=True) if medium == "html" else TerminalFormatter()
    return str(highlight(text, lexers.get_lexer_by_name(language), formatter))
