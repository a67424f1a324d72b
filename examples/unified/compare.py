"""With the wheel installed, on a machine with a GPU: `python -I compare.py`."""

import multiprocessing

import unified

NUMBER = 0xDEADBEEFCAFE


def compare(where):
    bits, arch = unified.count_bits(NUMBER)
    assert bits == NUMBER.bit_count()
    print(f"{where}: count_bits agrees with the CPU, and ran as __CUDA_ARCH__ {arch}", flush=True)


print("loaded", unified._C.__file__, "built for", unified.built_for(), flush=True)
# The loader has asked for the GPU by now, and CUDA must still work in a forked child.
child = multiprocessing.get_context("fork").Process(target=compare, args=["forked child"])
child.start()
child.join()
assert child.exitcode == 0
compare("parent")
