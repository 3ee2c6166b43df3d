"""The thread pool of pool.ll, completed with the three functions that differ between systems."""

from pathlib import Path

from primscript.backend.targets.cpu import Machine

SYMBOLS = ("ps_parallel", "ps_thread_count", "ps_set_thread_count", "ps_alloc", "ps_free", "ps_poll")

_PAUSES = {"x86_64": "llvm.x86.sse2.pause()", "aarch64": "llvm.aarch64.hint(i32 1)"}
_CORES_ONLINE = {"apple": 58, "android": 97, "": 84}  # _SC_NPROCESSORS_ONLN
_NO_POLL = "define i32 @ps_poll(ptr %error) nounwind { ret i32 0 }"
_SYSTEM = """
define internal void @ps_pause() nounwind {{
  call void @{pause}
  ret void
}}

define internal i64 @ps_cores() nounwind {{
  %cores = call i64 @sysconf(i32 {online})
  ret i64 %cores
}}

define internal void @ps_on_fork(ptr %child) nounwind {{
  call i32 @{at_fork}(ptr null, ptr null, ptr %child, ptr null)
  ret void
}}

declare i32 @{at_fork}(ptr, ptr, ptr, ptr)
"""


def pool_text(machine: Machine, poll: str = _NO_POLL) -> str:
    """LLVM text that defines `SYMBOLS`. `poll` defines `ps_poll`, which does nothing outside Python."""
    system = _SYSTEM.format(
        pause=_PAUSES.get(machine.arch, "llvm.donothing()"),
        online=next(number for system, number in _CORES_ONLINE.items() if system in machine.triple),
        # glibc has `pthread_atfork` only in a static library, as a wrapper of this.
        at_fork="__register_atfork" if "gnu" in machine.triple else "pthread_atfork",
    )
    return Path(__file__).with_suffix(".ll").read_text() + system + poll
