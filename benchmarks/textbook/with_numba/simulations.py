import math

from numba import float32, prange

from benchmarks.peers.with_numba import parallel, serial
from benchmarks.textbook.simulations import DT, ITERATIONS, RATE, SOFTENING, STEPS, VOLATILITY

CHUNK = 512  # particles that stay in the first-level cache


@parallel
def nbody(positions, mass, out):
    p = positions.T.copy()
    for i in prange(len(mass)):
        ax = ay = az = 0.0
        for j in range(len(mass)):
            dx, dy, dz = p[0, j] - p[0, i], p[1, j] - p[1, i], p[2, j] - p[2, i]
            squared = dx * dx + dy * dy + dz * dz + SOFTENING
            pull = mass[j] / (squared * math.sqrt(squared))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@parallel
def particles(position, velocity, out):
    for chunk in prange((len(out) + CHUNK - 1) // CHUNK):
        start, stop = chunk * CHUNK, (chunk + 1) * CHUNK
        _move(position[start:stop].copy(), velocity[start:stop].copy(), out[start:stop])


@serial
def _move(x, v, out):
    for _ in range(STEPS):
        for i in range(len(x)):
            v[i] -= float32(DT) * (x[i] + x[i] * x[i] * x[i])
            x[i] += float32(DT) * v[i]
    for i in range(len(x)):
        out[i] = x[i]


@parallel
def mandelbrot(imaginary, real, out):
    for i in prange(len(imaginary)):
        for j in range(len(real)):
            x, y, count = real[j], imaginary[i], 0
            while count < ITERATIONS and x * x + y * y <= 4:
                x, y = x * x - y * y + real[j], 2 * x * y + imaginary[i]
                count += 1
            out[i, j] = count


@serial
def _normal_cdf(x):
    return 0.5 * (1 + math.erf(x * math.sqrt(0.5)))


@parallel
def black_scholes(spot, strike, years, out):
    for i in prange(len(out)):
        spread = VOLATILITY * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + (RATE + VOLATILITY**2 / 2) * years[i]) / spread
        discounted = strike[i] * math.exp(-RATE * years[i])
        out[i] = spot[i] * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
