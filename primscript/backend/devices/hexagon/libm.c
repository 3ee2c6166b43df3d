// The math library of the emulated DSP, but for the functions that formulas.py generates. Floats are
// computed as doubles, which keeps the code short.
//
// LLVM's Hexagon back end finds NaN less or greater than what it differs from. So nothing here or in
// builtins.c asks `x < y || x > y` of a NaN, nor `x < INF`, which becomes that question.

#include <stdint.h>

#define MAX __DBL_MAX__
#define NAN __builtin_nan("")
#define PI 0x1.921fb54442d18p1
#define fabs __builtin_fabs
#define copysign __builtin_copysign

double ldexp(double, int);
int ilogb(double);

// The table of 1 / n, since the DSP cannot divide doubles quickly.
#define FOUR(n) 1.0 / (n), 1.0 / (n + 1), 1.0 / (n + 2), 1.0 / (n + 3)
static const double INVERSE[] = {0, FOUR(1), FOUR(5), FOUR(9), FOUR(13), FOUR(17)};

// Rounding

double trunc(double x) { return fabs(x) < 0x1p52 ? copysign((double)(int64_t)x, x) : x; }
double floor(double x) { return trunc(x) > x ? trunc(x) - 1 : trunc(x); }
double ceil(double x) { return -floor(-x); }
double rint(double x) { return fabs(x) < 0x1p52 ? copysign(fabs(x) + 0x1p52 - 0x1p52, x) : x; }

#define NEXTAFTER(name, Float, Bits)                            \
  Float name(Float x, Float y) {                                \
    if (x != x || y != y) return x + y;                         \
    if (x == y) return y;                                       \
    union { Float value; Bits bits; } next = {x == 0 ? (Float)copysign(0, y) : x}; \
    next.bits += x == 0 || (x < y) == (x > 0) ? 1 : -1;         \
    return next.value;                                          \
  }
NEXTAFTER(nextafter, double, int64_t)
NEXTAFTER(nextafterf, float, int32_t)

// Angles

// The bits of 2 / pi, from 64 places before the point.
static const uint32_t TWO_OVER_PI[] = {
    0x00000000, 0x00000000, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041,
    0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e,
    0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b,
    0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d,
    0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab,
};

// What is left of x >= 0.5 beyond the nearest multiple of pi / 2, which is added to `quarters`.
static double reduce(double x, int* quarters) {
  int exponent = ilogb(x) - 52, first = exponent + 62;  // earlier bits give only whole turns
  uint64_t digits = (uint64_t)ldexp(x, -exponent);
  uint32_t product[6] = {0};  // the least significant first; its top two bits count quarter turns
  for (int half = 0; half < 2; ++half, digits >>= 32) {
    uint64_t carry = 0;
    for (int at = half; at < 6; ++at, carry >>= 32) {
      const uint32_t* words = TWO_OVER_PI + first / 32 + 5 - (at - half);
      uint32_t word = (uint32_t)(((uint64_t)words[0] << 32 | words[1]) >> (32 - first % 32));
      carry += (uint64_t)word * (uint32_t)digits + product[at];
      product[at] = (uint32_t)carry;
    }
  }
  *quarters += (int)((product[5] + (1u << 29)) >> 30);
  double rest = (int32_t)(product[5] << 2) / 4;
  for (int at = 4; at > 0; --at) rest = rest * 0x1p32 + product[at];
  return rest * 0x1p-158 * (PI / 2);
}

// The sine of x >= 0 plus some quarter turns.
static double wave(double x, int quarters) {
  if (!(x <= MAX)) return NAN;
  if (x > PI / 4) x = reduce(x, &quarters);
  double sum = 1;
  for (int n = 19 - quarters % 2; n > 1; n -= 2) sum = 1 - sum * x * x * INVERSE[n] * INVERSE[n - 1];
  return (quarters % 2 ? sum : sum * x) * (quarters & 2 ? -1 : 1);
}

double sin(double x) { return copysign(1, x) * wave(fabs(x), 0); }
double cos(double x) { return wave(fabs(x), 1); }
double tan(double x) { return sin(x) / cos(x); }

double pow(double, double);
double exp10(double x) { return pow(10, x); }

// Floats

#define ONE(name) double name(double); float name##f(float x) { return (float)name(x); }
#define TWO(name) double name(double, double); float name##f(float x, float y) { return (float)name(x, y); }
ONE(trunc) ONE(floor) ONE(ceil) ONE(rint) ONE(exp) ONE(expm1) ONE(exp2) ONE(exp10) ONE(log) ONE(log2)
ONE(log10) ONE(log1p) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh) ONE(erf) ONE(sin)
ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan) TWO(pow) TWO(hypot) TWO(atan2) TWO(fmod)
float ldexpf(float x, int exponent) { return (float)ldexp(x, exponent); }
