"""Quantiles of the beta and t distributions. The tests hold them to SciPy, which is too large to require."""

import math
from functools import lru_cache
from itertools import count

_PRECISION = 1e-14
_TINY = 1e-300


@lru_cache(maxsize=4096)
def t_quantile(probability: float, degrees: int) -> float:
    """The value that Student's t stays below with this probability, which is over one half."""
    x = beta_quantile(2 * (1 - probability), degrees / 2, 0.5)
    return math.sqrt(degrees * (1 - x) / x)


def beta_quantile(probability: float, a: float, b: float) -> float:
    """The value that Beta(a, b) stays below with this probability, found by bisection."""
    low, high = 0.0, 1.0
    while high - low > _PRECISION * high and high > _TINY:
        middle = (low + high) / 2
        low, high = (middle, high) if _beta_cdf(middle, a, b) < probability else (low, middle)
    return (low + high) / 2


def _beta_cdf(x: float, a: float, b: float) -> float:
    """The regularised incomplete beta function, from its continued fraction (DLMF 8.17.22)."""
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    front = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta)
    if x < (a + 1) / (a + b + 2):  # the fraction converges quickly only on this side
        return front / a / _continued_fraction(x, a, b)
    return 1 - front / b / _continued_fraction(1 - x, b, a)


def _continued_fraction(x: float, a: float, b: float) -> float:
    """Evaluated by Lentz's method."""
    value, c, d = 1.0, 1.0, 0.0
    for step in count(1):
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) / ((a + step - 1) * (a + step))
        c, d = (1 + term / c) or _TINY, 1 / ((1 + term * d) or _TINY)
        value *= c * d
        if step % 2 and abs(c * d - 1) < _PRECISION:
            break
    return value
