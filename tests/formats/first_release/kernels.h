// Written by primscript for the target `c`, with ABI 1.
//
// Each function returns 0, or the number of a failure, which it also describes in `error` unless
// that is NULL. Nothing checks that the arrays have the shapes that are stated here.
#ifndef PS_kernels_H
#define PS_kernels_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#if __STDC_HOSTED__
#include <stdio.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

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

#ifndef PS_ERROR_DEFINED
#define PS_ERROR_DEFINED
typedef struct ps_error { int64_t number, index, extent; } ps_error;
#endif

// A: float32[n * T.int64(2)]
// B: float32[n] with strides [step]
// An array that is written must not overlap another.
int32_t ps1_kernels_pairs(ps_slot* slots, int64_t* error);
static inline int32_t kernels_pairs(const float* A, float scale, float* B, int64_t n, int64_t step, ps_error* error) {
  ps_slot slots[6];
  int64_t values[3] = {0, 0, 0};
  slots[0].pointer = (void*)A;
  slots[1].f32 = scale;
  slots[2].pointer = (void*)B;
  slots[3].i64 = n;
  slots[4].i64 = step;
  int32_t status = ps1_kernels_pairs(slots, values);
  if (error) error->number = status, error->index = values[1], error->extent = values[2];
  return status;
}

// Table: float64[n]
int32_t ps1_kernels_lookup(ps_slot* slots, int64_t* error);
static inline int32_t kernels_lookup(const double* Table, int32_t at, int64_t n, double* result, ps_error* error) {
  ps_slot slots[4];
  int64_t values[3] = {0, 0, 0};
  slots[0].pointer = (void*)Table;
  slots[1].i32 = at;
  slots[2].i64 = n;
  int32_t status = ps1_kernels_lookup(slots, values);
  if (!status) *result = slots[3].f64;
  if (error) error->number = status, error->index = values[1], error->extent = values[2];
  return status;
}

#if __STDC_HOSTED__
// Writes what went wrong, as `snprintf` would.
static inline int kernels_message(char* text, size_t size, const ps_error* error) {
  switch (error->number) {
    case 1: return snprintf(text, size, "kernels.py:12: one is taken");
    case 2: return snprintf(text, size, "kernels.py:13: index out of bounds: `Table` has %lld elements, but the index is %lld", (long long)error->extent, (long long)error->index);
  }
  return snprintf(text, size, "no error");
}
#endif

#ifdef __cplusplus
}
#endif
#endif
