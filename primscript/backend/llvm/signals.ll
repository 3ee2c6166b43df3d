; Python's signal handlers run while a kernel does, since its long loops call `ps_poll`.
;
; No handler of our own is installed: `signal.signal` would replace it, and only a system call could tell.

@ps_main_thread = global i64 0
@ps_checked_at = internal global i64 0 ; in nanoseconds, as is the interval
@ps_interval = internal global i64 0

; Returns 0 to go on, or else the status to stop with. That is -1 if a handler raised an exception,
; which is then the calling thread's current one. The call's other threads learn it from `error`.
define i32 @ps_poll(ptr %error) nounwind {
entry:
  %status = load atomic i64, ptr %error monotonic, align 8
  %running = icmp eq i64 %status, 0
  %thread = call i64 @PyThread_get_thread_ident()
  %main = load i64, ptr @ps_main_thread
  %is.main = icmp eq i64 %thread, %main
  %handles = and i1 %running, %is.main
  br i1 %handles, label %time, label %unchanged
time:
  %now = call i64 @ps_nanoseconds()
  %last = load i64, ptr @ps_checked_at
  %interval = load i64, ptr @ps_interval
  %passed = sub i64 %now, %last
  %due = icmp uge i64 %passed, %interval
  br i1 %due, label %check, label %unchanged
check:
  %gil = call i32 @PyGILState_Ensure()
  %acquired = call i64 @ps_nanoseconds()
  %outcome = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %gil)
  ; A busy thread keeps the GIL for 5 ms. Waits get a 128th of the time, at intervals of 20 to 700 ms.
  %waited = sub i64 %acquired, %now
  %fair = mul i64 %waited, 128
  %spaced = call i64 @llvm.umax.i64(i64 %fair, i64 20000000)
  %prompt = call i64 @llvm.umin.i64(i64 %spaced, i64 700000000)
  store i64 %prompt, ptr @ps_interval
  store i64 %acquired, ptr @ps_checked_at
  %raised = icmp ne i32 %outcome, 0
  br i1 %raised, label %stop, label %unchanged
stop:
  store atomic i64 -1, ptr %error monotonic, align 8
  ret i32 -1
unchanged:
  %narrow = trunc i64 %status to i32
  ret i32 %narrow
}

declare i64 @PyThread_get_thread_ident()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
