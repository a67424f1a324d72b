"""With the wheel installed, on a machine with a GPU: `python -I compare.py [ampere]`."""

import sys

import stand_ins

values = list(range(-5, 25))
assert stand_ins.total(values, *sys.argv[1:]) == sum(values)
print("total agrees with the CPU")
