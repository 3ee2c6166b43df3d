"""Compare the direct calls of random kernels with the same text run as plain Python.

python -m tests.support.oracle --programs 2000 --seed 0 --jobs 2
python -m tests.support.oracle --programs 1 --seed 1234 --show      # one program and its verdict
"""

import argparse
import collections
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.oracle.compare import AGREED, FAULT, INCONCLUSIVE, REFUSED
from tests.support.oracle.families import FAMILIES, generate
from tests.support.oracle.faults import save, shrink
from tests.support.oracle.workers import Workers


def _try_seed(seed, workers, options):
    program = generate(seed, options.only)
    verdict = workers.judge(program)
    if options.show:
        print(f"# seed {seed}: {verdict.kind} {verdict.detail}\n{program.text}", flush=True)
    if verdict.kind == FAULT:
        path = options.faults / f"{program.family}_{seed}.py"
        save(*((program, verdict) if options.no_shrink else shrink(program, verdict, workers.judge)), path)
        print(f"FAULT {path}: {verdict.reason}", flush=True)
    return verdict


def _report(seeds):
    totals = collections.Counter()
    for (kind, reason), found in sorted(seeds.items(), key=lambda item: (item[0][0], -len(item[1]))):
        totals[kind] += len(found)
        if kind != AGREED:
            print(f"{len(found):6} {kind}: {reason} (first at seed {found[0]})")
    counts = ", ".join(f"{totals[kind]} {kind}" for kind in (AGREED, REFUSED, INCONCLUSIVE))
    print(f"{totals.total()} programs: {counts}, {totals[FAULT]} faults", flush=True)
    return totals[FAULT]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=int(time.time()) % 10**6 * 1000, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", choices=FAMILIES, help="one family of kernels")
    parser.add_argument("--show", action="store_true", help="print each program")
    parser.add_argument("--no-shrink", action="store_true", help="save faults as they are found")
    parser.add_argument(
        "--faults", type=Path, default=Path(tempfile.gettempdir(), "faults"), help="the folder for scripts"
    )
    options = parser.parse_args(argv)
    os.environ["PRIMSCRIPT_CACHE_MB"] = "0"
    workers, seeds = Workers(), collections.defaultdict(list)
    chosen = range(options.seed, options.seed + options.programs)
    with ThreadPoolExecutor(options.jobs) as threads:
        verdicts = threads.map(lambda seed: _try_seed(seed, workers, options), chosen)
        for done, (seed, verdict) in enumerate(zip(chosen, verdicts, strict=True), 1):
            seeds[verdict.kind, verdict.reason].append(seed)
            if done % 1000 == 0 and done < options.programs:
                _report(seeds)
    return 1 if _report(seeds) else 0


if __name__ == "__main__":
    sys.exit(main())
