#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// These are about what the kernels themselves do, or about hints that a compiler may ignore.
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wunknown-warning-option"
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#pragma GCC diagnostic ignored "-Wpass-failed"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wbool-compare"
#pragma GCC diagnostic ignored "-Wself-assign"
#pragma GCC diagnostic ignored "-Warray-bounds"
#pragma GCC diagnostic ignored "-Wstringop-overflow"

// Of several threads that fail, the first is reported.
static void ps_fail(int64_t* error, int64_t number, int64_t index, int64_t extent) {
  int64_t none = 0;
  if (__atomic_compare_exchange_n(error, &none, number, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    error[1] = index;
    error[2] = extent;
  }
}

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

static int32_t pairs_kernel(const float* restrict A, float scale, float* restrict B, int64_t n, int64_t step, int64_t* error) {
  for (int64_t i = 0LL; i < n; ++i) {
    B[step * i] = (A[i * 2] + A[i * 2 + 1]) * scale;
  }
  return 0;
}

static int32_t lookup_kernel(const double* Table, int32_t at, int64_t n, double* result, int64_t* error) {
  if (!(at != 1)) {
    ps_fail(error, 1, 0, 0);
    return (int32_t)error[0];
  }
  if ((int64_t)at < 0 || (int64_t)at >= (int64_t)(int32_t)(n < 2147483647 ? n : 2147483647LL)) {
    ps_fail(error, 2, (int64_t)at, (int64_t)(int32_t)(n < 2147483647 ? n : 2147483647LL));
    return (int32_t)error[0];
  }
  *result = Table[(int64_t)at];
  return 0;
}

PS_EXPORT int32_t ps1_kernels_pairs(ps_slot* args, int64_t* error) {
  return pairs_kernel(args[0].pointer, args[1].f32, args[2].pointer, args[3].i64, args[4].i64, error);
}

PS_EXPORT int32_t ps1_kernels_lookup(ps_slot* args, int64_t* error) {
  return lookup_kernel(args[0].pointer, args[1].i32, args[2].i64, &args[3].f64, error);
}

// What `runtime.load_module` reads.
PS_EXPORT const char ps1_kernels_manifest[] = "primscript library, ABI 1:[{\"kind\":\"c\"},[[[[\"Var\",{\"name\":\"n\",\"dtype\":\"int64\"}],[\"IntImm\",{\"dtype\":\"int64\",\"value\":2}],[\"Mul\",{\"a\":{\"\":0},\"b\":{\"\":1}}],[\"IntImm\",{\"dtype\":\"int32\",\"value\":0}],[\"Buffer\",{\"name\":\"A\",\"shape\":[{\"\":2}],\"dtype\":\"float32\",\"storage_scope\":\"global\",\"strides\":[],\"elem_offset\":{\"\":3},\"align\":0,\"offset_factor\":0,\"axis_separators\":[]}],[\"Var\",{\"name\":\"scale\",\"dtype\":\"float32\"}],[\"Var\",{\"name\":\"step\",\"dtype\":\"int64\"}],[\"Buffer\",{\"name\":\"B\",\"shape\":[{\"\":0}],\"dtype\":\"float32\",\"storage_scope\":\"global\",\"strides\":[{\"\":6}],\"elem_offset\":{\"\":3},\"align\":0,\"offset_factor\":0,\"axis_separators\":[]}],[\"SeqStmt\",{\"comments\":null,\"seq\":[]}],[\"PrimFunc\",{\"name\":\"pairs\",\"private\":false,\"doc\":null,\"comments\":null,\"params\":[{\"\":4},{\"\":5},{\"\":7}],\"body\":{\"\":8},\"ret_type\":\"void\",\"attrs\":{\"tir.noalias\":true}}]],\"kernels_pairs\",[2]],[[[\"Var\",{\"name\":\"n\",\"dtype\":\"int64\"}],[\"IntImm\",{\"dtype\":\"int32\",\"value\":0}],[\"Buffer\",{\"name\":\"Table\",\"shape\":[{\"\":0}],\"dtype\":\"float64\",\"storage_scope\":\"global\",\"strides\":[],\"elem_offset\":{\"\":1},\"align\":0,\"offset_factor\":0,\"axis_separators\":[]}],[\"Var\",{\"name\":\"at\",\"dtype\":\"int32\"}],[\"SeqStmt\",{\"comments\":null,\"seq\":[]}],[\"PrimFunc\",{\"name\":\"lookup\",\"private\":false,\"doc\":null,\"comments\":null,\"params\":[{\"\":2},{\"\":3}],\"body\":{\"\":4},\"ret_type\":\"float64\",\"attrs\":{}}]],\"kernels_lookup\",[]]],[[\"KernelAssertionError\",\"one is taken\",[\"kernels.py\",12,\"        assert at != 1, \\\"one is taken\\\"\\n\",8,null]],[\"BoundsError\",\"index out of bounds: `Table` has {extent} elements, but the index is {index}\",[\"kernels.py\",13,\"        return Table[at]\\n\",8,\"Table[at]\"]]],\"x86_64-unknown-linux-gnu\",[]]";
