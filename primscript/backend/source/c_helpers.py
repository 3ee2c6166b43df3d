"""Definitions that generated C begins with, each only if it is used."""

from primscript.ir.core.dtype import DType

_SILENCED = """pragmas unknown-warning-option unknown-pragmas pass-failed unused-parameter unused-variable
    unused-but-set-variable uninitialized maybe-uninitialized type-limits tautological-compare bool-compare
    self-assign array-bounds stringop-overflow"""
_WHY = "// These are about what the kernels themselves do, or about hints that a compiler may ignore.\n"
WARNINGS = _WHY + "\n".join(f'#pragma GCC diagnostic ignored "-W{name}"' for name in _SILENCED.split())

SLOT = """
#ifndef PS_SLOT_DEFINED
#define PS_SLOT_DEFINED
#define PS_EXPORT __attribute__((visibility("default")))
// One argument, or the result. Each takes 8 bytes. A 16-bit float is passed as its bits.
typedef union ps_slot {
  void* pointer;
  bool flag;
  int8_t i8;   int16_t i16;   int32_t i32;   int64_t i64;
  uint8_t u8;  uint16_t u16;  uint32_t u32;  uint64_t u64;
  float f32;   double f64;
} ps_slot;
#endif
"""


def slot_member(dtype: DType) -> str:
    if dtype.kind in ("handle", "bool"):
        return "flag" if dtype.is_bool else "pointer"
    return "u16" if dtype.is_float and dtype.bits == 16 else f"{dtype.kind[0]}{dtype.bits}"


FAIL = """
// Of several threads that fail, the first is reported.
static void ps_fail(int64_t* error, int64_t number, int64_t index, int64_t extent) {
  int64_t none = 0;
  if (__atomic_compare_exchange_n(error, &none, number, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    error[1] = index;
    error[2] = extent;
  }
}
"""

ALLOCATE = """
static void* ps_allocate(int64_t count, int64_t itemsize) {
  if (count < 0 || count > (PTRDIFF_MAX - 64) / itemsize) return NULL;
  return aligned_alloc(64, (size_t)(count * itemsize / 64 + 1) * 64);
}
"""

SYMBOL = """
#define PS_TEXT(x) #x
#define PS_EXPANDED(x) PS_TEXT(x)
#define PS_SYMBOL(name) __asm__(PS_EXPANDED(__USER_LABEL_PREFIX__) name)
"""

HALF = """
// float16 is held as its bits. Where the processor can convert it, the compiler's type does.
#if defined(__FLT16_MAX__) && (defined(__F16C__) || defined(__aarch64__))
__extension__ typedef union { uint16_t bits; _Float16 value; } ps_half;
__attribute__((unused)) static inline float ps_from_half(uint16_t h) { return (ps_half){.bits = h}.value; }
__attribute__((unused)) static inline uint16_t ps_to_half(float x) { return (ps_half){.value = x}.bits; }
#else
typedef union { uint32_t bits; float value; } ps_single;
__attribute__((unused)) static inline float ps_from_half(uint16_t h) {
  uint32_t sign = (uint32_t)(h & 0x8000) << 16, size = h & 0x7fff;
  if (size < 0x400) return (sign ? -0x1p-24f : 0x1p-24f) * (float)size;
  return (ps_single){.bits = sign | ((size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000))}.value;
}
__attribute__((unused)) static inline uint16_t ps_to_half(float x) {
  uint32_t bits = (ps_single){.value = x}.bits, sign = (bits >> 16) & 0x8000, size = bits & 0x7fffffff;
  if (size >= 0x47800000) return (uint16_t)(sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00));
  if (size < 0x38800000) {  // Adding 0.5 rounds to a multiple of the least float16.
    return (uint16_t)(sign | ((ps_single){.value = (ps_single){.bits = size}.value + 0.5f}.bits & 0x7ff));
  }
  return (uint16_t)(sign | ((size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13));
}
#endif
"""


def atomic(name: str, op: str, kind: str, is_float: bool) -> str:
    header = f"static {kind} {name}({kind}* place, {kind} value)"
    if op == "add" and not is_float:
        return f"{header} {{ return __atomic_fetch_add(place, value, __ATOMIC_RELAXED); }}"
    wins = f"value {'<' if op == 'min' else '>'} old{' || value != value' * is_float}"
    return f"""
{header} {{
  {kind} old, updated;
  __atomic_load(place, &old, __ATOMIC_RELAXED);
  do {{
    updated = {"old + value" if op == "add" else f"{wins} ? value : old"};
  }} while (!__atomic_compare_exchange(place, &old, &updated, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}}
"""
