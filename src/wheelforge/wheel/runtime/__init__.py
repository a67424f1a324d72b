"""The loader: what a split wheel or a bundle runs at import.

These files are copied into the wheel as one package, with loader.py as its `__init__.py`. They run on Python
3.9 with the standard library alone. Users wait for their import, so they do without `typing`, `dataclasses`,
`pathlib` and, where they can, `subprocess`.
"""
