"""What a build runs when it calls nvcc or gcc: the compiler cache and the limit on parallel jobs.

This package is copied into the build's toolchain, so it uses the standard library and relative imports alone.
"""
