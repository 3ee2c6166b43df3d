; The function that Python calls for every CPU kernel. It follows a table that entry.py writes.
;
; It accepts only what is plainly right. Anything else goes, untouched, to the table's fallback,
; which is Python and either converts the arguments or explains what is wrong with them.

%array = type { i64, ptr, i64, i32, ptr, ptr, ptr, ptr, i32 } ; NumPy's, up to its flags
%dtype = type { i64, ptr, i64, i8, i8, i8 } ; up to its byte order
%step = type { i64, i64, i64, i64, i64, i64 } ; operation, target register, four operands
%table = type { i64, i64, i64, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, i64, i64 }
%dltensor = type { i64, i32, i32, i32, i32, ptr, ptr, i64 } ; data, device, its index, rank, dtype, shape, strides, offset

@ps_format = private constant [5 x i8] c"iLLL\00"

define ptr @ps_enter(ptr %self, ptr %args, i64 %count, ptr %keywords) nounwind {
entry:
  %error = alloca [3 x i64]
  %overflow = alloca i32
  %foreign = alloca %dltensor
  %table = call ptr @ps_pointer(ptr %self, i64 2)
  %owned = alloca ptr ; the tuple of the results, once there is one
  store ptr null, ptr %owned
  %first = getelementptr %table, ptr %table, i64 1
  %size = call i64 @ps_word(ptr %table, i64 1)
  %registers = alloca i64, i64 %size
  %wanted = load i64, ptr %table
  %fewest = call i64 @ps_word(ptr %table, i64 16)
  %optional = sub i64 %wanted, %fewest
  %omitted = sub i64 %wanted, %count
  %counted = icmp ule i64 %omitted, %optional
  %plain = icmp eq ptr %keywords, null
  %usual = and i1 %counted, %plain
  br i1 %usual, label %fetch, label %refuse

fetch:
  %step = phi ptr [%first, %entry], [%following, %next]
  %following = getelementptr %step, ptr %step, i64 1
  %b.at = getelementptr i64, ptr %step, i64 3
  %c.at = getelementptr i64, ptr %step, i64 4
  %op = load i64, ptr %step
  %d = call i64 @ps_word(ptr %step, i64 1)
  %a = call i64 @ps_word(ptr %step, i64 2)
  %b = load i64, ptr %b.at
  %target = getelementptr i64, ptr %registers, i64 %d
  %argument.at = getelementptr ptr, ptr %args, i64 %d
  switch i64 %op, label %binary [
    i64 0, label %run
    i64 1, label %array
    i64 2, label %scalar
    i64 3, label %scalar
    i64 4, label %constant
    i64 5, label %within
    i64 15, label %allocate
  ]
next:
  br label %fetch

; ARRAY: a is the scalar type, b the rank, c the flags that must be set and then DLPack's dtype.
; Registers from e on get the extents, the strides in bytes, and the address of the last element.
array:
  %given = load ptr, ptr %argument.at
  %given.type = call ptr @ps_pointer(ptr %given, i64 1) ; an object's type follows its count of references
  %ndarray = call ptr @ps_pointer(ptr %table, i64 7)
  %direct = icmp eq ptr %given.type, %ndarray
  br i1 %direct, label %describe, label %wrapped
wrapped:
  %tensor = call ptr @ps_pointer(ptr %table, i64 8)
  %ours = icmp eq ptr %given.type, %tensor
  br i1 %ours, label %unwrap, label %other.class
unwrap:
  %host = call ptr @ps_pointer(ptr %table, i64 9)
  %inner = call ptr @PyObject_GetAttr(ptr %given, ptr %host)
  %lacking = icmp eq ptr %inner, null
  br i1 %lacking, label %raise, label %unwrapped
unwrapped:
  %inner.type = call ptr @ps_pointer(ptr %inner, i64 1)
  call void @Py_DecRef(ptr %inner) ; the tensor keeps it alive
  %hosted = icmp eq ptr %inner.type, %ndarray
  br i1 %hosted, label %describe, label %refuse
describe:
  %view = phi ptr [%given, %array], [%inner, %unwrapped], [%made, %allocated]
  %header = load %array, ptr %view
  %data = extractvalue %array %header, 2
  %rank = extractvalue %array %header, 3
  %shape = extractvalue %array %header, 4
  %strides = extractvalue %array %header, 5
  %dtype.at = extractvalue %array %header, 7
  %flags = extractvalue %array %header, 8
  %dtype = load %dtype, ptr %dtype.at
  %element = extractvalue %dtype %dtype, 2
  %order = extractvalue %dtype %dtype, 5
  %rank.wide = zext i32 %rank to i64
  %needed = load i32, ptr %c.at
  %set = and i32 %flags, %needed
  %ok.element = icmp eq i64 %element, %a
  %ok.order = icmp ne i8 %order, 62 ; ">"
  %ok.rank = icmp eq i64 %rank.wide, %b
  %ok.flags = icmp eq i32 %set, %needed
  %ok.dtype = and i1 %ok.element, %ok.order
  %ok.layout = and i1 %ok.rank, %ok.flags
  %ok.array = and i1 %ok.dtype, %ok.layout
  br i1 %ok.array, label %layout, label %refuse

; A class of the table's exchange describes itself through DLPack. It must be contiguous, on the CPU.
other.class:
  %exchange = call ptr @ps_pointer(ptr %table, i64 13)
  %class = call ptr @ps_pointer(ptr %exchange, i64 1)
  %subclass = call ptr @ps_pointer(ptr %exchange, i64 2)
  %is.class = icmp eq ptr %given.type, %class
  %is.subclass = icmp eq ptr %given.type, %subclass
  %exchanges = or i1 %is.class, %is.subclass
  br i1 %exchanges, label %ask, label %refuse
ask:
  %describer = load ptr, ptr %exchange
  %failure = call i32 %describer(ptr %given, ptr %foreign)
  %answered = icmp eq i32 %failure, 0
  br i1 %answered, label %told, label %untold
untold:
  call void @PyErr_Clear()
  br label %refuse
told:
  %dl = load %dltensor, ptr %foreign
  %dl.start = extractvalue %dltensor %dl, 0
  %dl.device = extractvalue %dltensor %dl, 1
  %dl.rank = extractvalue %dltensor %dl, 3
  %dl.dtype = extractvalue %dltensor %dl, 4
  %dl.shape = extractvalue %dltensor %dl, 5
  %dl.strides = extractvalue %dltensor %dl, 6
  %dl.offset = extractvalue %dltensor %dl, 7
  %dl.data = add i64 %dl.start, %dl.offset
  %word.at = getelementptr i32, ptr %c.at, i64 1
  %word = load i32, ptr %word.at
  %bits.at = getelementptr i8, ptr %word.at, i64 1
  %bits = load i8, ptr %bits.at
  %bits.wide = zext i8 %bits to i64
  %itemsize = lshr i64 %bits.wide, 3
  %misaligned = urem i64 %dl.data, %itemsize
  %asked.rank = trunc i64 %b to i32
  %dl.ok.device = icmp eq i32 %dl.device, 1
  %dl.ok.rank = icmp eq i32 %dl.rank, %asked.rank
  %dl.ok.dtype = icmp eq i32 %dl.dtype, %word
  %dl.ok.aligned = icmp eq i64 %misaligned, 0
  %dl.ok.memory = icmp ne i64 %dl.data, 0
  %dl.ok.type = and i1 %dl.ok.rank, %dl.ok.dtype
  %dl.ok.address = and i1 %dl.ok.aligned, %dl.ok.memory
  %dl.ok.place = and i1 %dl.ok.device, %dl.ok.address
  %dl.ok = and i1 %dl.ok.type, %dl.ok.place
  br i1 %dl.ok, label %layout, label %refuse

layout:
  %start = phi i64 [%data, %describe], [%dl.data, %told]
  %extents.in = phi ptr [%shape, %describe], [%dl.shape, %told]
  %strides.in = phi ptr [%strides, %describe], [%dl.strides, %told]
  %unit = phi i64 [1, %describe], [%itemsize, %told]
  %checked = phi i1 [true, %describe], [false, %told]
  store i64 %start, ptr %target
  %base = call i64 @ps_word(ptr %step, i64 5)
  %extents.out = getelementptr i64, ptr %registers, i64 %base
  %strides.out = getelementptr i64, ptr %extents.out, i64 %b
  br label %axes
axes:
  %left = phi i64 [%b, %layout], [%axis, %copy]
  %reach = phi i64 [%start, %layout], [%reach.next, %copy]
  %dense = phi i64 [1, %layout], [%dense.next, %copy]
  %copied = icmp eq i64 %left, 0
  br i1 %copied, label %described, label %copy
copy:
  %axis = sub i64 %left, 1
  %extent.out = getelementptr i64, ptr %extents.out, i64 %axis
  %stride.out = getelementptr i64, ptr %strides.out, i64 %axis
  %extent = call i64 @ps_word(ptr %extents.in, i64 %axis)
  %stated = call i64 @ps_word(ptr %strides.in, i64 %axis)
  %stride = mul i64 %stated, %unit
  store i64 %extent, ptr %extent.out
  store i64 %stride, ptr %stride.out
  %steps = sub i64 %extent, 1
  %span = mul i64 %steps, %stride
  %reach.next = add i64 %reach, %span
  %dense.next = mul i64 %dense, %extent
  %is.dense = icmp eq i64 %stated, %dense
  %ok.axis = or i1 %checked, %is.dense
  br i1 %ok.axis, label %axes, label %refuse
described:
  %last.out = getelementptr i64, ptr %strides.out, i64 %b
  store i64 %reach, ptr %last.out
  br label %next

; ALLOCATE: as ARRAY, for a new array whose extents are in the registers already.
allocate:
  %dimensions = call ptr @PyTuple_New(i64 %b)
  %from = call i64 @ps_word(ptr %step, i64 5)
  br label %measure
measure:
  %dimension = phi i64 [0, %allocate], [%dimension.next, %box]
  %measured = icmp eq i64 %dimension, %b
  br i1 %measured, label %make, label %box
box:
  %length.register = add i64 %from, %dimension
  %length = call i64 @ps_word(ptr %registers, i64 %length.register)
  %boxed = call ptr @PyLong_FromLongLong(i64 %length)
  call i32 @PyTuple_SetItem(ptr %dimensions, i64 %dimension, ptr %boxed)
  %dimension.next = add i64 %dimension, 1
  br label %measure
make:
  %empty = call ptr @ps_pointer(ptr %table, i64 14)
  %made = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %empty, ptr %dimensions, i64 %a, ptr null)
  call void @Py_DecRef(ptr %dimensions)
  %unmade = icmp eq ptr %made, null
  %output = sub i64 %d, %wanted
  br i1 %unmade, label %raise, label %keep
keep:
  switch i64 %output, label %allocated [i64 0, label %begin]
begin:
  %outputs = call i64 @ps_word(ptr %table, i64 17)
  %tuple = call ptr @PyTuple_New(i64 %outputs)
  store ptr %tuple, ptr %owned
  br label %allocated
allocated:
  %holder = load ptr, ptr %owned
  call i32 @PyTuple_SetItem(ptr %holder, i64 %output, ptr %made)
  br label %describe

; INTEGER, and FLOAT of a bits. b is the default.
scalar:
  %is.given = icmp ult i64 %d, %count
  %number.at = select i1 %is.given, ptr %argument.at, ptr %b.at
  %number = load ptr, ptr %number.at
  %number.type = call ptr @ps_pointer(ptr %number, i64 1)
  %int = call ptr @ps_pointer(ptr %table, i64 10)
  %bool = call ptr @ps_pointer(ptr %table, i64 11)
  %float = call ptr @ps_pointer(ptr %table, i64 12)
  %is.int = icmp eq ptr %number.type, %int
  %is.bool = icmp eq ptr %number.type, %bool
  %is.float = icmp eq ptr %number.type, %float
  %is.whole = or i1 %is.int, %is.bool
  %wants.float = icmp eq i64 %op, 3
  br i1 %is.whole, label %whole, label %other
whole:
  %integer = call i64 @PyLong_AsLongLongAndOverflow(ptr %number, ptr %overflow)
  store i64 %integer, ptr %target
  %widened = sitofp i64 %integer to double
  %excess = load i32, ptr %overflow
  %fits = icmp eq i32 %excess, 0
  br i1 %fits, label %fitted, label %refuse
fitted:
  br i1 %wants.float, label %real, label %next
other:
  %ok.float = and i1 %is.float, %wants.float
  br i1 %ok.float, label %unbox, label %refuse
unbox:
  %unboxed = call double @PyFloat_AsDouble(ptr %number)
  br label %real
real:
  %double = phi double [%widened, %fitted], [%unboxed, %unbox]
  store double %double, ptr %target
  %is.double = icmp eq i64 %a, 64
  br i1 %is.double, label %next, label %narrow
narrow:
  %single = fptrunc double %double to float
  store float %single, ptr %target
  %magnitude = call float @llvm.fabs.f32(float %single)
  %infinite = fcmp oeq float %magnitude, 0x7FF0000000000000
  br i1 %infinite, label %refuse, label %next

constant:
  store i64 %a, ptr %target
  br label %next

; WITHIN: the register lies from a to b.
within:
  %tested = load i64, ptr %target
  %above = icmp sge i64 %tested, %a
  %below = icmp sle i64 %tested, %b
  %inside = and i1 %above, %below
  br i1 %inside, label %next, label %refuse

; The rest take the registers a and b.
binary:
  %x = call i64 @ps_word(ptr %registers, i64 %a)
  %y = call i64 @ps_word(ptr %registers, i64 %b)
  switch i64 %op, label %refuse [
    i64 6, label %equal
    i64 7, label %apart
    i64 8, label %add
    i64 9, label %subtract
    i64 10, label %multiply
    i64 11, label %divide
    i64 12, label %least
    i64 13, label %greatest
  ]
equal:
  %same = icmp eq i64 %x, %y
  br i1 %same, label %next, label %refuse
; APART: the arrays at a and b, whose last elements are at c and e, are d bytes clear of each other.
apart:
  %c = load i64, ptr %c.at
  %e = call i64 @ps_word(ptr %step, i64 5)
  %x.last = call i64 @ps_word(ptr %registers, i64 %c)
  %y.last = call i64 @ps_word(ptr %registers, i64 %e)
  %gap.after = sub i64 %y, %x.last
  %gap.before = sub i64 %x, %y.last
  %gap = call i64 @llvm.smax.i64(i64 %gap.after, i64 %gap.before)
  %clear = icmp sge i64 %gap, %d
  br i1 %clear, label %next, label %refuse
add:
  %sum = call {i64, i1} @llvm.sadd.with.overflow.i64(i64 %x, i64 %y)
  br label %exact
subtract:
  %difference = call {i64, i1} @llvm.ssub.with.overflow.i64(i64 %x, i64 %y)
  br label %exact
multiply:
  %product = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %x, i64 %y)
  br label %exact
exact:
  %outcome = phi {i64, i1} [%sum, %add], [%difference, %subtract], [%product, %multiply]
  %value = extractvalue {i64, i1} %outcome, 0
  %wrapped.around = extractvalue {i64, i1} %outcome, 1
  store i64 %value, ptr %target
  br i1 %wrapped.around, label %refuse, label %next
divide:
  %natural = icmp sge i64 %x, 0
  %positive = icmp sgt i64 %y, 0
  %simple = and i1 %natural, %positive
  br i1 %simple, label %divided, label %refuse
divided:
  %quotient = udiv i64 %x, %y
  store i64 %quotient, ptr %target
  br label %next
least:
  %minimum = call i64 @llvm.smin.i64(i64 %x, i64 %y)
  store i64 %minimum, ptr %target
  br label %next
greatest:
  %maximum = call i64 @llvm.smax.i64(i64 %x, i64 %y)
  store i64 %maximum, ptr %target
  br label %next

; RUN: the first registers are the kernel's slots. a says whether it returns a value.
run:
  call void @llvm.memset.p0.i64(ptr %error, i8 0, i64 24, i1 false)
  %result = call i64 @ps_word(ptr %table, i64 2)
  %returned.at = getelementptr i64, ptr %registers, i64 %result
  store i64 0, ptr %returned.at
  %kernel = call ptr @ps_pointer(ptr %table, i64 3)
  %status = call i32 @ps_run(ptr %kernel, ptr %registers, ptr %error)
  %status.wide = zext i32 %status to i64
  %news = or i64 %status.wide, %a
  %silent = icmp eq i64 %news, 0
  br i1 %silent, label %done, label %ended
done:
  %results = load ptr, ptr %owned
  %has.none = icmp eq ptr %results, null
  br i1 %has.none, label %nothing, label %deliver
deliver:
  %pack = call ptr @ps_pointer(ptr %table, i64 15)
  %packed = call ptr @PyObject_Vectorcall(ptr %pack, ptr %owned, i64 1, ptr null)
  br label %release
nothing:
  %none = call ptr @ps_pointer(ptr %table, i64 6)
  call void @Py_IncRef(ptr %none)
  ret ptr %none
ended:
  %exception = call ptr @PyErr_Occurred() ; from a signal's handler
  %interrupted = icmp ne ptr %exception, null
  br i1 %interrupted, label %raise, label %report
report:
  %index = call i64 @ps_word(ptr %error, i64 1)
  %limit = call i64 @ps_word(ptr %error, i64 2)
  %returned = load i64, ptr %returned.at
  %finish = call ptr @ps_pointer(ptr %table, i64 5)
  %answer = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %finish, ptr @ps_format, i32 %status, i64 %index, i64 %limit, i64 %returned)
  br label %release
refuse:
  %fallback = call ptr @ps_pointer(ptr %table, i64 4)
  %verdict = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %args, i64 %count, ptr %keywords)
  ret ptr %verdict
raise:
  br label %release
release:
  %final = phi ptr [%packed, %deliver], [%answer, %report], [null, %raise]
  %spent = load ptr, ptr %owned
  call void @Py_DecRef(ptr %spent)
  ret ptr %final
}

define i32 @ps_run(ptr %kernel, ptr %slots, ptr %error) nounwind alwaysinline {
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %slots, ptr %error)
  call void @PyEval_RestoreThread(ptr %thread)
  ret i32 %status
}

; `words[index]`, as a number and as a pointer.
define internal i64 @ps_word(ptr %words, i64 %index) nounwind alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %index
  %word = load i64, ptr %at
  ret i64 %word
}

define internal ptr @ps_pointer(ptr %words, i64 %index) nounwind alwaysinline {
  %at = getelementptr ptr, ptr %words, i64 %index
  %pointer = load ptr, ptr %at
  ret ptr %pointer
}

declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyErr_Occurred()
declare void @PyErr_Clear()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
