"""Errors of the elementary functions in ULP. `python -m tests.accuracy` prints a table."""

import functools

import mpmath
import numpy as np

import ndview as nd

mpmath.mp.prec = 100


def sigmoid(x):
    return 1 / (1 + mpmath.exp(-max(min(x, 2000), -2000)))


def gelu_tanh(x):
    return x * sigmoid(2 * mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3))


FUNCTIONS = {
    "exp": (nd.exp, lambda x: mpmath.exp(max(min(x, 2000), -2000))),
    "log": (nd.log, mpmath.log),
    "sqrt": (nd.sqrt, mpmath.sqrt),
    "rsqrt": (nd.rsqrt, lambda x: 1 / mpmath.sqrt(x)),
    "sin": (nd.sin, mpmath.sin),
    "cos": (nd.cos, mpmath.cos),
    "tanh": (nd.tanh, lambda x: mpmath.tanh(max(min(x, 100), -100))),
    "erf": (nd.erf, lambda x: mpmath.erf(max(min(x, 100), -100))),
    "sigmoid": (nd.sigmoid, sigmoid),
    "silu": (nd.silu, lambda x: x * sigmoid(x)),
    "gelu": (nd.gelu, lambda x: x * mpmath.ncdf(max(min(x, 100), -100))),
    "gelu_tanh": (functools.partial(nd.gelu, approximate="tanh"), gelu_tanh),
    "expm1": (nd.expm1, lambda x: mpmath.expm1(max(min(x, 2000), -2000))),
    "sinh": (nd.sinh, lambda x: mpmath.sinh(max(min(x, 2000), -2000))),
    "cosh": (nd.cosh, lambda x: mpmath.cosh(max(min(x, 2000), -2000))),
    "log2": (nd.log2, lambda x: mpmath.log(x, 2)),
    **{
        name: (getattr(nd, name), getattr(mpmath, name))
        for name in ("log10", "log1p", "tan", "asin", "acos", "atan", "asinh", "acosh", "atanh")
    },
}


def inside_one(x):
    """Values beyond 1 are folded back to just inside it, where these functions are steepest."""
    folded = np.where(np.abs(x) < 1, x, np.sign(x) - 0.75 / np.where(np.abs(x) < 1, 1, x))
    return folded[np.abs(folded) < 1]


#: Moves samples into a function's domain.
DOMAINS = {
    **dict.fromkeys(["log", "log2", "log10", "sqrt", "rsqrt"], np.abs),
    **dict.fromkeys(["asin", "acos", "atanh"], inside_one),
    "log1p": lambda x: np.concatenate([x[x > 0], inside_one(x[x < 0])]),
    "acosh": lambda x: 1 + np.abs(x),
}


def samples(dtype, count):
    """Random bit patterns, the ranges where the functions bend and underflow, and hard angles."""
    rng, part = np.random.default_rng(0), count // 6
    reach = -np.log(float(np.finfo(dtype).smallest_subnormal)) + 10
    patterns = np.frombuffer(rng.bytes(part * dtype.itemsize), dtype)
    ranges = [rng.uniform(-edge, edge, part) for edge in (1.5, 6, np.sqrt(2 * reach), reach)]
    angles = np.round(10 ** rng.uniform(0, 13, part)) * (np.pi / 2)
    x = np.concatenate([patterns, *(each.astype(dtype) for each in (*ranges, angles))])
    return x[np.isfinite(x) & (x != 0)]


def _ulps(results, exact, scales=None):
    """The worst error, in ULP of each exact value or else of its scale."""
    limits = np.finfo(results.dtype)
    largest, least = float(limits.max), mpmath.mpf(float(limits.smallest_subnormal))
    worst = 0
    for result, value, scale in zip(results.tolist(), exact, scales or exact, strict=True):
        assert result == result
        if abs(value) > largest and result == mpmath.sign(value) * mpmath.inf:
            continue
        ulp = (
            max(mpmath.ldexp(1, mpmath.frexp(scale)[1] - 1 - limits.nmant), least)
            if scale
            else least
        )
        worst = max(worst, abs(result - value) / ulp)
    return float(worst)


@functools.cache
def _cases(name, dtype, count):
    x = DOMAINS.get(name, np.asarray)(samples(dtype, count))
    return x, [FUNCTIONS[name][1](mpmath.mpf(value)) for value in x.tolist()]


def worst_error(name, dtype, count):
    x, exact = _cases(name, dtype, count)
    return _ulps(FUNCTIONS[name][0](x), exact)


def power_error(dtype, count):
    """With exponents that spread the results over the whole range."""
    x = np.abs(samples(dtype, count))
    x = x[x != 1]
    reach = np.log(float(np.finfo(dtype).max)) * 1.05
    y = (np.random.default_rng(1).uniform(-reach, reach, len(x)) / np.log(x)).astype(dtype)
    exact = [mpmath.mpf(a) ** b for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    return _ulps((nd.asarray(x) ** y).numpy(), exact)


def logaddexp(a, b):
    return max(a, b) + mpmath.log1p(mpmath.exp(max(-abs(a - b), -2000)))


OF_TWO = {"atan2": mpmath.atan2, "hypot": mpmath.hypot, "logaddexp": logaddexp}


@functools.cache
def _pairs(name, dtype, count):
    """Half of the pairs are of like size, and half are unrelated."""
    rng, a = np.random.default_rng(1), samples(dtype, count)
    alike = a * rng.uniform(-1, 1, len(a)).astype(dtype)
    b = np.where((rng.random(len(a)) < 0.5) & (alike != 0), alike, rng.permutation(a))
    a, b = rng.permuted([a, b], axis=0)
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    return a, b, [OF_TWO[name](*map(mpmath.mpf, pair)) for pair in pairs]


def worst_error_of_two(name, dtype, count):
    """logaddexp can cancel, so its ULP is that of the greater operand, if that is larger."""
    a, b, exact = _pairs(name, dtype, count)
    floors = np.abs(np.maximum(a, b)) * (name == "logaddexp")
    scales = [max(abs(value), floor) for value, floor in zip(exact, floors.tolist(), strict=True)]
    return _ulps(getattr(nd, name)(a, b), exact, scales)


if __name__ == "__main__":
    measures = {
        **{name: functools.partial(worst_error, name) for name in FUNCTIONS},
        **{name: functools.partial(worst_error_of_two, name) for name in OF_TWO},
        "pow": power_error,
    }
    for name, measure in measures.items():
        errors = [f"{measure(np.dtype(dtype), 30_000):.2f}" for dtype in ("f4", "f8")]
        print("", f"`{name}`", *errors, "", sep=" | ", flush=True)
