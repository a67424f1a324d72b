"""Real compiler output, and wheels made of it, for the tests of the check."""

import functools
import json
import subprocess
import tempfile
from pathlib import Path

from toolkit import nvcc, tool, toolchain_env
from wheel_trees import TAG, make_tree

from wheelforge.cli import main
from wheelforge.cuda import parse_targets
from wheelforge.wheel.archive import pack


def kernel(name):
    return f"__global__ void {name}(float *x) {{ x[threadIdx.x] *= 3; }}\n"


def guarded(name, otherwise=""):
    """A kernel whose body needs 9.0."""
    body = f"#if __CUDA_ARCH__ >= 900\nx[threadIdx.x] *= 3;\n#else\n{otherwise}\n#endif"
    return f"__global__ void {name}(float *x) {{\n{body}\n}}\n"


K = kernel("k")
K_AND_OLD = f"{K}#if __CUDA_ARCH__ < 900\n{kernel('old')}#endif\n"


def gencode(targets):
    return [f"-gencode=arch=compute_{target.arch},code={target}" for target in parse_targets(targets)]


@functools.cache
def compiled(source, targets, *flags, cuda="12.9"):
    """An object file, unless the flags ask for something else."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(source)
        codes = gencode(targets) if targets else []
        nvcc(cuda, *codes, *(flags or ["-c"]), "-Xcompiler=-fPIC", "k.cu", "-o", "out", cwd=folder)
        return Path(folder, "out").read_bytes()


@functools.cache
def linked(*inputs, flags=(), suffix=".o"):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}{suffix}") for index in range(len(inputs))]
        for path, data in zip(paths, inputs, strict=True):
            path.write_bytes(data)
        command = [tool("12.9", "gcc"), "-shared", "-fPIC", *paths, *flags, "-o", "out"]
        subprocess.run(command, cwd=folder, env=toolchain_env("12.9"), check=True)
        return Path(folder, "out").read_bytes()


def library(targets, source=K, cuda="12.9"):
    return linked(compiled(source, targets, cuda=cuda))


def host_library(source="int f(void) { return 1; }"):
    return linked(source.encode(), suffix=".c")


def make_wheel(folder, files, *, version="1.0", tag=TAG):
    tree = make_tree(Path(tempfile.mkdtemp(dir=folder)), files, version=version, tags=(tag,))
    return pack(tree, Path(tempfile.mkdtemp(dir=folder)), epoch=1_700_000_000)


def write_matrix(folder, text, head="cuda: 12.9\npython: 3.12\n"):
    path = folder / "matrix.yaml"
    path.write_text(head + text)
    return path


def command(capsys, *words):
    code = main(list(map(str, words)))
    return code, *capsys.readouterr()


def as_json(capsys, *words):
    code, out, _ = command(capsys, *words, "--json")
    return code, json.loads(out)


def verdicts(result):
    return {name: gpu.verdict for name, gpu in result.gpus.items()}


def codes(result):
    return [finding.code for finding in result.findings]


def only(result, code):
    (finding,) = (finding for finding in result.findings if finding.code == code)
    return finding
