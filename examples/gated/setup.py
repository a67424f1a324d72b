import os
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


def cuda_extension(name, variable):
    gencode = os.environ.get(variable, "").split()
    return Extension(
        f"gated._{name}", [f"csrc/{name}.cu"], depends=["csrc/in_place.cuh"], extra_compile_args=gencode
    )


class BuildWithNvcc(build_ext):
    def build_extension(self, extension):
        library = Path(self.get_ext_fullpath(extension.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        # For a PTX-only target, nvcc would otherwise embed its whole device runtime.
        flags = ["-shared", "--cudadevrt=none", "-Xcompiler=-fPIC", f"-I{sysconfig.get_path('include')}"]
        self.spawn(["nvcc", *flags, *extension.extra_compile_args, *extension.sources, "-o", str(library)])


extensions = [cuda_extension("square", "WHEELFORGE_GENCODE")]
if os.environ.get("GATED_CENTER") == "1":
    extensions.append(cuda_extension("center", "WHEELFORGE_MODULE_CENTER_GENCODE"))

setup(ext_modules=extensions, cmdclass={"build_ext": BuildWithNvcc})
