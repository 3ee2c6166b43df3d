// The part of CUDA C that primscript emits, as plain C++.
#include "threads.hpp"

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local  // one copy for all fibers, and unlike `static` it may be `extern`
#define __syncthreads() ps::wait(ps::AT_BARRIER, __LINE__)
#define __shfl_xor_sync(lanes, value, mask) ps::shuffle_xor(value, mask)
#define blockIdx ps::block
#define threadIdx ps::lane

__shared__ __align__(16) unsigned char ps_dynamic[256 << 10];

#define PS_VECTORS(name, T)                                 \
  struct name##2 { T x, y; };                               \
  struct name##4 { T x, y, z, w; };                         \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
PS_VECTORS(char, signed char) PS_VECTORS(uchar, unsigned char) PS_VECTORS(short, short)
PS_VECTORS(ushort, unsigned short) PS_VECTORS(int, int) PS_VECTORS(uint, unsigned)
PS_VECTORS(float, float) PS_VECTORS(double, double)

using __half = _Float16;
#define __half2float(x) float(x)
#define __float2half(x) __half(x)
#define __double2half(x) __half(x)
#define __half_as_ushort ps::bits<unsigned short, __half>
#define __ushort_as_half ps::bits<__half, unsigned short>
#define __float_as_uint ps::bits<unsigned, float>
#define __uint_as_float ps::bits<float, unsigned>
#define __double_as_longlong ps::bits<long long, double>
#define __longlong_as_double ps::bits<double, long long>
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }

// Declaring these compiles much sooner than including <math.h>.
#define PS_MATH(name, ...) extern "C" double name(PS_##__VA_ARGS__(double)) noexcept; extern "C" float name##f(PS_##__VA_ARGS__(float)) noexcept;
#define PS_1(T) T
#define PS_2(T) T, T
#define PS_3(T) T, T, T
PS_MATH(exp, 1) PS_MATH(exp2, 1) PS_MATH(expm1, 1) PS_MATH(log, 1) PS_MATH(log2, 1) PS_MATH(log10, 1)
PS_MATH(log1p, 1) PS_MATH(sqrt, 1) PS_MATH(erf, 1) PS_MATH(sin, 1) PS_MATH(cos, 1) PS_MATH(tan, 1)
PS_MATH(asin, 1) PS_MATH(acos, 1) PS_MATH(atan, 1) PS_MATH(sinh, 1) PS_MATH(cosh, 1) PS_MATH(tanh, 1)
PS_MATH(asinh, 1) PS_MATH(acosh, 1) PS_MATH(atanh, 1) PS_MATH(floor, 1) PS_MATH(ceil, 1) PS_MATH(trunc, 1)
PS_MATH(rint, 1) PS_MATH(fabs, 1) PS_MATH(pow, 2) PS_MATH(atan2, 2) PS_MATH(hypot, 2) PS_MATH(fmod, 2)
PS_MATH(copysign, 2) PS_MATH(nextafter, 2) PS_MATH(fma, 3)
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

template <class T, class V> T atomicAdd(T* place, V value) { return ps::exchange<T>(place, *place + value); }
template <class T, class V> T atomicMin(T* place, V value) { return ps::exchange<T>(place, value < *place ? value : *place); }
template <class T, class V> T atomicMax(T* place, V value) { return ps::exchange<T>(place, value > *place ? value : *place); }
template <class T, class V> T atomicCAS(T* place, T seen, V value) { return ps::exchange<T>(place, *place == seen ? value : *place); }
