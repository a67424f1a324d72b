"""Compilers, Pythons and build requirements: solved, locked and installed."""
