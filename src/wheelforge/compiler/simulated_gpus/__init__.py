"""What a build is told when it asks for this machine's GPUs: one GPU for each of the cell's targets.

Only compute capabilities are told, and a GPU's name merely spells its own. Any other answer would be
invented, and could end up in the wheel, so such a question fails as on a machine with no GPU.
"""
