"""List the devices that kernels can run on, and why the others cannot be used."""

import argparse
import itertools

from primscript.backend.runtime.device import Missing, device
from primscript.backend.targets import devices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "only these, such as cuda; fails if one has no device"
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=about)


def run(options: argparse.Namespace) -> int:
    missing = False
    for kind in options.kinds or devices():
        for index in itertools.count():
            found = device(kind, index)
            if isinstance(found, Missing):
                if index == 0:
                    missing = True
                    print(f"{kind:<10} unavailable: {found.reason}")
                break
            if found.index != index:
                break
            print(f"{found!s:<10} {found.device_name}")
    return int(missing and bool(options.kinds))
