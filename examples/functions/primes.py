"""A module of the caller's own. The executor ships it to the nodes."""

import math


def is_prime(number):
    if number < 0:
        raise ValueError(f"{number} is negative")
    return number > 1 and all(number % factor for factor in range(2, math.isqrt(number) + 1))
