"""The output folder: finished wheels, and the manifests and test records beside them.

Only this package adds wheels to the folder or removes them. `reconcile` decides which are current, and
`output` acts on that.
"""
