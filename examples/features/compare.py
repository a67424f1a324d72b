"""With the wheel installed, on a machine with a GPU: `python -I compare.py`."""

import math

import features

ON_CPU = {
    "negate": lambda x: -x,
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
}
for name in features.OPERATORS:
    assert all(math.isclose(features.apply(name, x), ON_CPU[name](x), rel_tol=1e-5) for x in (-1.5, 0.25, 3))
    print(name, "agrees with the CPU")
