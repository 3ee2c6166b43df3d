"""Run a script in which `import tvm` gives primscript."""

import argparse
import runpy
import sys
from pathlib import Path

from primscript.compat import install


def main() -> None:
    parser = argparse.ArgumentParser("python -m primscript.compat", description=__doc__, allow_abbrev=False)
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.script.is_file():
        parser.error(f"there is no file {options.script}")
    install()
    sys.argv[:] = [str(options.script), *options.arguments]
    sys.path.insert(0, str(options.script.resolve().parent))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
