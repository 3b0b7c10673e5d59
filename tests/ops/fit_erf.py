"""Derive the polynomials of `minigraph/ops/unary.py`, and print them. It needs mpmath."""

import mpmath as mp

mp.mp.dps = 80
POINTS = 120


def fit(terms, low, high, variable, target, weight=lambda x: 1):
    """Return the polynomial in `variable(x)` whose largest weighted error from `target` is least.

    It is least squares, repeated with more weight where the error was large (Lawson's method).
    """
    angles = [mp.pi * (i + 0.5) / POINTS for i in range(POINTS)]
    xs = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    powers = mp.matrix([[weight(x) * variable(x) ** n for n in reversed(range(terms))] for x in xs])
    wanted, emphasis = mp.matrix([weight(x) * target(x) for x in xs]), [1] * POINTS
    for _ in range(8):
        left = mp.matrix(
            [[emphasis[i] * powers[i, n] for i in range(POINTS)] for n in range(terms)]
        )
        coefficients = mp.lu_solve(left * powers, left * wanted)
        errors = [abs(error) for error in powers * coefficients - wanted]
        emphasis = [old * error / max(errors) for old, error in zip(emphasis, errors, strict=True)]
    print(f"# Largest error: {mp.nstr(max(errors), 2)}")
    return tuple(float(c) for c in coefficients)


def inside_tanh():
    def effect_on_erf(x):
        return x * (1 - mp.erf(x) ** 2) / mp.erf(x)

    return fit(8, 0, 4, lambda x: x * x, lambda x: mp.atanh(mp.erf(x)) / x - 1, effect_on_erf)


def near_zero():
    return fit(12, 0, 1, lambda x: x * x, lambda x: mp.erf(x) / x - 1)


def tail():
    def target(t):
        x = 3 * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * x

    return fit(22, mp.mpf(-5) / 7, mp.mpf(25) / 31, lambda t: t, target)  # x from 0.5 to 28.


def normal_tail():
    def target(t):
        x = 3 / t - 3
        return mp.ncdf(-x) * mp.exp(x * x / 2) / t

    return fit(9, mp.mpf(1) / 6, 1, lambda t: t, target, lambda t: 1 / target(t))  # x up to 15.


if __name__ == "__main__":
    for table in (inside_tanh, near_zero, tail, normal_tail):
        print(f"_{table.__name__.upper()} = {table()}")
