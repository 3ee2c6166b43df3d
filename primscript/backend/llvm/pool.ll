; The thread pool and the allocator that generated code calls. It needs only libc and pthreads.
;
; A parallel region is a job in one of a few slots. Its caller works on it, and any idle worker
; helps, so several callers and nested regions need nothing more. A caller waits only for chunks
; that some thread is already running, so no wait can form a cycle.

; taken, unclaimed iterations, unfinished iterations, count, least chunk, task, closure, padding
%job = type { i64, i64, i64, i64, i64, ptr, ptr, [9 x i64] }

@ps_jobs = internal global [8 x %job] zeroinitializer, align 128
@ps_threads = internal global i64 0, align 128
@ps_started = internal global i64 0
@ps_hooked = internal global i64 0
@ps_sleepers = internal global i64 0, align 128
@ps_mutex = internal global [16 x i64] zeroinitializer, align 16
@ps_wakeup = internal global [16 x i64] zeroinitializer, align 16
@ps_variable = private constant [23 x i8] c"PRIMSCRIPT_NUM_THREADS\00"

define void @ps_parallel(ptr %task, ptr %closure, i64 %count) nounwind {
entry:
  %none = icmp slt i64 %count, 1
  br i1 %none, label %done, label %some
some:
  %threads = call i64 @ps_thread_count()
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %single = icmp eq i64 %useful, 1
  br i1 %single, label %alone, label %shared
shared:
  call void @ps_start(i64 %threads)
  br label %find
find:
  %slot = phi i64 [0, %shared], [%next, %occupied]
  %job = getelementptr %job, ptr @ps_jobs, i64 %slot
  %try = cmpxchg ptr %job, i64 0, i64 1 acquire monotonic
  %taken = extractvalue {i64, i1} %try, 1
  br i1 %taken, label %post, label %occupied
occupied:
  %next = add i64 %slot, 1
  %full = icmp eq i64 %next, 8
  br i1 %full, label %alone, label %find
alone:
  call void %task(ptr %closure, i64 0, i64 %count)
  br label %done
post:
  %unclaimed = getelementptr %job, ptr %job, i64 0, i32 1
  %unfinished = getelementptr %job, ptr %job, i64 0, i32 2
  %count.at = getelementptr %job, ptr %job, i64 0, i32 3
  %least.at = getelementptr %job, ptr %job, i64 0, i32 4
  %task.at = getelementptr %job, ptr %job, i64 0, i32 5
  %closure.at = getelementptr %job, ptr %job, i64 0, i32 6
  %parts = mul i64 %threads, 16
  %last = sub i64 %count, 1
  %part = udiv i64 %last, %parts
  %least = add i64 %part, 1
  store atomic i64 %least, ptr %least.at monotonic, align 8
  store i64 %count, ptr %count.at
  store ptr %task, ptr %task.at
  store ptr %closure, ptr %closure.at
  store atomic i64 %count, ptr %unfinished monotonic, align 8
  ; Either this thread sees a sleeper, or that one sees the job before it sleeps.
  store atomic i64 %count, ptr %unclaimed seq_cst, align 8
  %sleepers = load atomic i64, ptr @ps_sleepers seq_cst, align 8
  %awake = icmp eq i64 %sleepers, 0
  br i1 %awake, label %work, label %wake
wake:
  call i32 @pthread_mutex_lock(ptr @ps_mutex)
  call i32 @pthread_mutex_unlock(ptr @ps_mutex)
  call i32 @pthread_cond_broadcast(ptr @ps_wakeup)
  br label %work
work:
  call void @ps_help(ptr %job)
  %error = load ptr, ptr %closure ; every closure begins with it
  call void @ps_await(ptr %unfinished, ptr %error)
  store atomic i64 0, ptr %job release, align 8
  br label %done
done:
  ret void
}

; Run chunks until none is left. They shrink towards the end, so that threads finish together.
define internal void @ps_help(ptr %job) nounwind noinline {
entry:
  %unclaimed = getelementptr %job, ptr %job, i64 0, i32 1
  %unfinished = getelementptr %job, ptr %job, i64 0, i32 2
  %count.at = getelementptr %job, ptr %job, i64 0, i32 3
  %least.at = getelementptr %job, ptr %job, i64 0, i32 4
  %task.at = getelementptr %job, ptr %job, i64 0, i32 5
  %closure.at = getelementptr %job, ptr %job, i64 0, i32 6
  %threads = load atomic i64, ptr @ps_threads monotonic, align 8
  %parts = shl i64 %threads, 1
  br label %look
look:
  %ran = phi i64 [0, %entry], [%ran, %claim], [%total, %run]
  %left = load atomic i64, ptr %unclaimed acquire, align 8
  %empty = icmp eq i64 %left, 0
  br i1 %empty, label %report, label %claim
claim:
  %least = load atomic i64, ptr %least.at monotonic, align 8
  %share = udiv i64 %left, %parts
  %wanted = call i64 @llvm.smax.i64(i64 %share, i64 %least)
  %size = call i64 @llvm.smin.i64(i64 %wanted, i64 %left)
  %rest = sub i64 %left, %size
  %try = cmpxchg ptr %unclaimed, i64 %left, i64 %rest acq_rel monotonic
  %won = extractvalue {i64, i1} %try, 1
  br i1 %won, label %run, label %look
run:
  ; Only now is the job read: the slot may have changed hands, but cannot again until we report.
  %count = load i64, ptr %count.at
  %task = load ptr, ptr %task.at
  %closure = load ptr, ptr %closure.at
  %begin = sub i64 %count, %left
  %end = sub i64 %count, %rest
  call void %task(ptr %closure, i64 %begin, i64 %end)
  %total = add i64 %ran, %size
  br label %look
report:
  atomicrmw sub ptr %unfinished, i64 %ran release
  ret void
}

; Wait for a counter to reach zero: spin, then yield, and after some milliseconds nap.
define internal void @ps_await(ptr %counter, ptr %error) nounwind {
entry:
  br label %look
look:
  %turn = phi i64 [0, %entry], [%next, %spin], [%next, %yield], [%next, %nap]
  %next = add i64 %turn, 1
  %left = load atomic i64, ptr %counter acquire, align 8
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %done, label %wait
wait:
  %early = icmp ult i64 %turn, 1000
  br i1 %early, label %spin, label %later
later:
  call i32 @ps_poll(ptr %error) ; on Ctrl-C, this makes the other threads stop
  %long = icmp ugt i64 %turn, 20000
  br i1 %long, label %nap, label %yield
spin:
  call void @ps_pause()
  br label %look
yield:
  call i32 @sched_yield()
  br label %look
nap:
  call i32 @usleep(i32 50)
  br label %look
done:
  ret void
}

; A job with iterations to claim, or null.
define internal ptr @ps_find() nounwind noinline {
entry:
  br label %look
look:
  %slot = phi i64 [0, %entry], [%next, %idle]
  %job = getelementptr %job, ptr @ps_jobs, i64 %slot
  %unclaimed = getelementptr %job, ptr %job, i64 0, i32 1
  %left = load atomic i64, ptr %unclaimed seq_cst, align 8
  %empty = icmp eq i64 %left, 0
  br i1 %empty, label %idle, label %found
idle:
  %next = add i64 %slot, 1
  %end = icmp eq i64 %next, 8
  br i1 %end, label %nothing, label %look
found:
  ret ptr %job
nothing:
  ret ptr null
}

; Spin for a job. A worker that has found none for 200 us sleeps, and leaves its core to others.
define internal ptr @ps_worker(ptr %unused) nounwind {
entry:
  br label %fresh
fresh:
  %since = call i64 @ps_nanoseconds()
  br label %look
look:
  %turn = phi i8 [0, %fresh], [%next, %spin], [0, %rest]
  %job = call ptr @ps_find()
  %idle = icmp eq ptr %job, null
  br i1 %idle, label %spin, label %work
work:
  call void @ps_help(ptr %job)
  br label %fresh
spin:
  call void @ps_pause()
  %next = add i8 %turn, 1
  %wrapped = icmp eq i8 %next, 0
  br i1 %wrapped, label %rest, label %look
rest:
  call i32 @sched_yield()
  %now = call i64 @ps_nanoseconds()
  %waited = sub i64 %now, %since
  %tired = icmp ugt i64 %waited, 200000
  br i1 %tired, label %settle, label %look
settle:
  call i32 @pthread_mutex_lock(ptr @ps_mutex)
  atomicrmw add ptr @ps_sleepers, i64 1 seq_cst
  %late = call ptr @ps_find()
  %quiet = icmp eq ptr %late, null
  br i1 %quiet, label %sleep, label %rise
sleep:
  call i32 @pthread_cond_wait(ptr @ps_wakeup, ptr @ps_mutex)
  br label %rise
rise:
  atomicrmw sub ptr @ps_sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @ps_mutex)
  br label %fresh
}

define internal i64 @ps_nanoseconds() nounwind noinline {
  %time = alloca [2 x i64]
  call i32 @timespec_get(ptr %time, i32 1)
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

; Start the workers, once. If the system refuses some, the other threads do their share.
define internal void @ps_start(i64 %threads) nounwind {
entry:
  %options = alloca [16 x i64], align 16
  %handle = alloca ptr
  %started = load atomic i64, ptr @ps_started monotonic, align 8
  %running = icmp ne i64 %started, 0
  br i1 %running, label %done, label %hook
hook:
  %hooked = atomicrmw xchg ptr @ps_hooked, i64 1 seq_cst
  %unhooked = icmp eq i64 %hooked, 0
  br i1 %unhooked, label %register, label %race
register:
  call void @ps_on_fork(ptr @ps_forget)
  br label %race
race:
  %before = atomicrmw xchg ptr @ps_started, i64 1 seq_cst
  %first = icmp eq i64 %before, 0
  br i1 %first, label %prepare, label %done
prepare:
  call i32 @pthread_mutex_init(ptr @ps_mutex, ptr null)
  call i32 @pthread_cond_init(ptr @ps_wakeup, ptr null)
  call i32 @pthread_attr_init(ptr %options)
  call i32 @pthread_attr_setstacksize(ptr %options, i64 8388608)
  br label %spawn
spawn:
  %made = phi i64 [1, %prepare], [%next, %spawn]
  call i32 @pthread_create(ptr %handle, ptr %options, ptr @ps_worker, ptr null)
  %next = add i64 %made, 1
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %spawn, label %tidy
tidy:
  call i32 @pthread_attr_destroy(ptr %options)
  br label %done
done:
  ret void
}

; A forked child has none of the threads, so its first region starts the pool afresh.
define internal void @ps_forget() nounwind {
  call void @llvm.memset.p0.i64(ptr @ps_jobs, i8 0, i64 1024, i1 false)
  store i64 0, ptr @ps_sleepers
  store i64 0, ptr @ps_started
  ret void
}

; What `ps_set_thread_count` set, or else PRIMSCRIPT_NUM_THREADS, or else one for each core.
define i64 @ps_thread_count() nounwind {
entry:
  %known = load atomic i64, ptr @ps_threads monotonic, align 8
  %unknown = icmp eq i64 %known, 0
  br i1 %unknown, label %ask, label %done
ask:
  %text = call ptr @getenv(ptr @ps_variable)
  %unset = icmp eq ptr %text, null
  br i1 %unset, label %choose, label %read
read:
  %number = call i64 @atol(ptr %text)
  br label %choose
choose:
  %asked = phi i64 [0, %ask], [%number, %read]
  %cores = call i64 @ps_cores()
  %valid = icmp sgt i64 %asked, 0
  %wanted = select i1 %valid, i64 %asked, i64 %cores
  %chosen = call i64 @ps_set_thread_count(i64 %wanted)
  br label %done
done:
  %count = phi i64 [%known, %entry], [%chosen, %choose]
  ret i64 %count
}

; To be called before the first region.
define i64 @ps_set_thread_count(i64 %wanted) nounwind {
  %some = call i64 @llvm.smax.i64(i64 %wanted, i64 1)
  %count = call i64 @llvm.smin.i64(i64 %some, i64 1024)
  store atomic i64 %count, ptr @ps_threads monotonic, align 8
  ret i64 %count
}

; Aligned by hand, with the pointer to free kept just below: memalign splits blocks, and is slower.
define ptr @ps_alloc(i64 %bytes) nounwind {
entry:
  %negative = icmp slt i64 %bytes, 0
  br i1 %negative, label %failed, label %ask
ask:
  %padded = add i64 %bytes, 72
  %block = call ptr @malloc(i64 %padded)
  %refused = icmp eq ptr %block, null
  br i1 %refused, label %failed, label %round
round:
  %past = getelementptr i8, ptr %block, i64 71
  %memory = call ptr @llvm.ptrmask.p0.i64(ptr %past, i64 -64)
  %note = getelementptr ptr, ptr %memory, i64 -1
  store ptr %block, ptr %note
  ret ptr %memory
failed:
  ret ptr null
}

define void @ps_free(ptr %memory) nounwind {
entry:
  %null = icmp eq ptr %memory, null
  br i1 %null, label %done, label %release
release:
  %note = getelementptr ptr, ptr %memory, i64 -1
  %block = load ptr, ptr %note
  call void @free(ptr %block)
  br label %done
done:
  ret void
}

declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @getenv(ptr)
declare i64 @atol(ptr)
declare i64 @sysconf(i32)
declare i32 @usleep(i32)
declare i32 @sched_yield()
declare i32 @timespec_get(ptr, i32)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
