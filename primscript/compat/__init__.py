"""TVM's ways of saying what primscript has, and `import tvm`. Nothing changes until `install` is called.

`python -m primscript.compat file.py` calls it for a script, and `pytest -p primscript.compat` for tests.
"""

from primscript.compat.importer import install

__all__ = ["install"]

pytest_plugins = ["primscript.compat.plugin"]
