"""Time parsing beside TVM's, on script files or else on the suite's kernels."""

import argparse
import importlib
import importlib.util
import time
from pathlib import Path

import primscript
from benchmarks import cases, timing
from benchmarks.problem import Problem

ROUNDS = 3


def suite_scripts():
    """Each kernel of the suite, in the spelling that both parsers read."""
    kernels = {case.kernel: case._replace(sizes=(32,) * len(case.sizes)) for case in cases.STANDARD}
    return [Problem(case).kernel.script("tvm") for case in kernels.values()]


def seconds_to_parse(package, texts):
    start = time.process_time()
    for text in texts:
        package.script.from_source(text)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="scripts as TVM 0.27 prints them")
    parser.add_argument("--write", action="store_true", help="put the result into docs/performance.md")
    options = parser.parse_args()
    if importlib.util.find_spec("tvm") is None:
        raise SystemExit("This compares with TVM; install primscript[bench].")
    texts = [path.read_text(encoding="utf-8") for path in options.files] or suite_scripts()
    packages = primscript, importlib.import_module("tvm")
    # The best round counts, so the first one's imports do not.
    rounds = [[seconds_to_parse(package, texts) for package in packages] for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    lines = sum(text.count("\n") for text in texts)
    row = [f"{len(texts)} scripts, {lines} lines", timing.duration(ours), timing.duration(theirs)]
    table = timing.table(
        ["Parsed", "primscript", "TVM", "Share of TVM's time"], [[*row, f"{ours / theirs:.2f}"]]
    )
    print(text := f"{table}\n\n{timing.machine()}; process time.")
    if options.write:
        timing.publish("parse", text)


if __name__ == "__main__":
    main()
