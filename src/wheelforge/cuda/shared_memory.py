"""How much static shared memory ptxas, and so the driver, allows a kernel."""

from wheelforge.cuda.target import Target

PORTABLE_LIMIT = 48 * 1024
"""The limit for every plain and `f` target, whatever the GPU has."""

# As ptxas 13.0 states them when it refuses a kernel.
_LARGEST_LIMIT = 227 * 1024
_SMALLER_LIMITS = {120: 99 * 1024, 121: 99 * 1024}


def static_limit(target: Target) -> int:
    """Return the most static shared memory, in bytes, that a kernel for this target may have."""
    if target.suffix != "a":
        return PORTABLE_LIMIT
    return _SMALLER_LIMITS.get(target.sm, _LARGEST_LIMIT)
