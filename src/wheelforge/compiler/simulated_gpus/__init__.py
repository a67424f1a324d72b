"""Simulated GPUs: a build that asks for this machine's GPUs sees one for each of the cell's targets.

They have a compute capability, and a name that spells it. Any other property would be invented, and could end
up in the wheel, so asking for one fails as on a machine with no GPU.
"""
