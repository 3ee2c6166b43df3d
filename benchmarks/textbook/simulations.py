"""Particles, fractals and prices: much arithmetic on little data."""

import math

from primscript.script import tir as T

SOFTENING = 0.01
STEPS, DT = 100, 0.01
ITERATIONS = 100
RATE, VOLATILITY = 0.02, 0.3


def nbody(n, dtype):
    """The acceleration of each body."""

    @T.prim_func
    def kernel(P: T.Buffer((n, 3), dtype), mass: T.Buffer((n,), dtype), A: T.Buffer((n, 3), dtype)):
        for i in range(n):
            ax = 0.0
            ay = 0.0
            az = 0.0
            for j in range(n):
                dx = P[j, 0] - P[i, 0]
                dy = P[j, 1] - P[i, 1]
                dz = P[j, 2] - P[i, 2]
                squared = dx * dx + dy * dy + dz * dz + SOFTENING
                pull = mass[j] / (squared * T.sqrt(squared))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            A[i, 0] = ax
            A[i, 1] = ay
            A[i, 2] = az

    return kernel


def particles(n, dtype):
    """Where each particle ends, on a spring that stiffens as it stretches."""

    @T.prim_func
    def kernel(position: T.Buffer((n,), dtype), velocity: T.Buffer((n,), dtype), end: T.Buffer((n,), dtype)):
        for i in range(n):
            x = position[i]
            v = velocity[i]
            for _ in range(STEPS):
                v -= DT * (x + x * x * x)
                x += DT * v
            end[i] = x

    return kernel


def mandelbrot(height, width, dtype):
    @T.prim_func
    def kernel(
        imaginary: T.Buffer((height,), dtype),
        real: T.Buffer((width,), dtype),
        counts: T.Buffer((height, width), "int32"),
    ):
        for i in range(height):
            for j in range(width):
                x = real[j]
                y = imaginary[i]
                count = 0
                while count < ITERATIONS and x * x + y * y <= 4:
                    x, y = x * x - y * y + real[j], 2 * x * y + imaginary[i]
                    count += 1
                counts[i, j] = count

    return kernel


def normal_cdf(x):
    return 0.5 * (1 + T.erf(x * math.sqrt(0.5)))


def black_scholes(n, dtype):
    """The price of each European call."""

    @T.prim_func
    def kernel(
        spot: T.Buffer((n,), dtype),
        strike: T.Buffer((n,), dtype),
        years: T.Buffer((n,), dtype),
        price: T.Buffer((n,), dtype),
    ):
        for i in range(n):
            spread = VOLATILITY * T.sqrt(years[i])
            d1 = (T.log(spot[i] / strike[i]) + (RATE + VOLATILITY**2 / 2) * years[i]) / spread
            discounted = strike[i] * T.exp(-RATE * years[i])
            price[i] = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)

    return kernel
