"""Small Windows environments, each with what the check must say of the module `ops/_C.pyd`."""

from binary_samples import windows_library
from environments import Env, kernels, write

ADDS_FOLDER = """import os
os.add_dll_directory(os.path.join(os.path.dirname(__file__), "..", "{}"))
"""
DELVEWHEEL = f"# start delvewheel patch\n{ADDS_FOLDER.format('ops.libs')}# end delvewheel patch\n"
PRELOADS = """import ctypes, os
ctypes.WinDLL(os.path.abspath(os.path.join(os.path.dirname(__file__), "../nvidia/cudnn/bin/cudnn64_9.dll")))
"""


def dll(*imported, exports=("f",), **options):
    return windows_library(imports={name: ["f"] for name in imported}, exports=exports, **options)


def module(*imported, code=kernels(90), **options):  # noqa: B008
    return dll(*imported, exports=["PyInit__C"], code=code, **options)


def ops(*imported, init="pass", others=None, **options):
    return {"ops/__init__.py": init, "ops/_C.pyd": module(*imported, **options), **(others or {})}


class WindowsEnv(Env):
    def __init__(self, prefix, settings="home = C:\\Python312\nversion = 3.12.1\n"):
        self.prefix = prefix
        self.site = prefix / "Lib/site-packages"
        self.site.mkdir(parents=True)
        if settings:
            write(prefix, {"pyvenv.cfg": settings, "Scripts/python.exe": ""})


CUDNN = {"nvidia/cudnn/__init__.py": "", "nvidia/cudnn/bin/cudnn64_9.dll": dll()}
# For each case: the files of `ops`, those of another distribution, and whether the module loads.
SEARCHES = {
    "missing": (ops("cudnn64_9.dll"), {}, False),
    "beside it": (ops("core.dll", others={"ops/core.dll": dll()}), {}, True),
    "in another case": (ops("CORE.dll", others={"ops/Core.DLL": dll()}), {}, True),
    "for another CPU": (ops("core.dll", others={"ops/core.dll": dll(machine=0xAA64)}), {}, False),
    "one step further": (ops("core.dll", others={"ops/core.dll": dll("gone.dll")}), {}, False),
    "in a subfolder": (ops("core.dll", others={"ops/bin/core.dll": dll()}), {}, False),
    "in an added folder": (
        ops("core.dll", init=ADDS_FOLDER.format("ops/bin"), others={"ops/bin/core.dll": dll()}),
        {},
        True,
    ),
    "delvewheel": (ops("core.dll", init=DELVEWHEEL, others={"ops.libs/core.dll": dll()}), {}, True),
    "delvewheel adds nothing else": (
        ops("cudnn64_9.dll", init=DELVEWHEEL, others={"ops.libs/core.dll": dll()}),
        CUDNN,
        False,
    ),
    "in a wheel that nothing adds": (ops("cudnn64_9.dll"), CUDNN, False),
    "in a wheel that is added": (
        ops("cudnn64_9.dll", init=ADDS_FOLDER.format("nvidia/cudnn/bin")),
        CUDNN,
        True,
    ),
    "loaded before": (ops("cudnn64_9.dll", init=PRELOADS), CUDNN, True),
    "the other wheel's DLL lacks one": (
        ops("cudnn64_9.dll", init=ADDS_FOLDER.format("nvidia/cudnn/bin")),
        {"nvidia/cudnn/bin/cudnn64_9.dll": dll("zlibwapi.dll"), "nvidia/cudnn/bin/other.dll": dll()},
        False,
    ),
    "delay-loaded": (ops(delayed=["gone.dll"]), {}, True),
    "the system's": (ops("KERNEL32.dll", "api-ms-win-crt-heap-l1-1-0.dll", "VCRUNTIME140_1.dll"), {}, True),
    "a debug runtime": (ops("MSVCP140D.dll"), {}, False),
    "LLVM's OpenMP": (ops("libomp140.x86_64.dll"), {}, False),
}
