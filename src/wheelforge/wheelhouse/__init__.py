"""The output folder: finished wheels, and the manifests and test records beside them.

Only this package adds wheels to the folder or removes them. `ownership` decides whose a wheel is,
`staleness` whether it is current, and `output` acts on that.
"""
