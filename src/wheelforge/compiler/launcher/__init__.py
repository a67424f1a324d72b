"""What a build runs when it calls nvcc or gcc: the compiler cache, the journal and the limit on jobs.

This package is copied into the build's toolchain, so it uses the standard library and relative imports alone.
It skips a step only if that has run on the same bytes. Only the preprocessor searches for files, and it
always runs, once for each target: ccache does so for one alone, and so misses an edit in another's branch.
NVIDIA's stages run in a scratch folder that holds their inputs, with only the variables of their key.
"""
