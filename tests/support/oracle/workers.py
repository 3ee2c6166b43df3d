"""Judging programs in other processes."""

import faulthandler
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.support.oracle.compare import FAULT, Verdict, judge

_HANG_SECONDS = 120
_PROGRAMS_PER_PROCESS = 1000  # compiled code is not all freed


def _judge_or_die(program):
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    try:
        return judge(program)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Workers(threading.local):
    """A process for each thread, so that a crash or a hang is one more fault."""

    pool = None

    def judge(self, program):
        self.pool = self.pool or ProcessPoolExecutor(
            1,
            multiprocessing.get_context("spawn"),
            faulthandler.enable,
            max_tasks_per_child=_PROGRAMS_PER_PROCESS,
        )
        try:
            return self.pool.submit(_judge_or_die, program).result()
        except BrokenProcessPool:
            self.pool = None
            return Verdict(FAULT, "crash or hang")
