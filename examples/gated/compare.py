"""With the wheel installed, on a machine with a GPU: `python -I compare.py`."""

import gated

values = list(range(128))
assert gated.square(values) == [value * value for value in values]
print("square agrees with the CPU")
if gated.HAS_CENTER:
    assert gated.center(values) == [value - sum(values) / len(values) for value in values]
    print("center agrees with the CPU")
