"""Wheels of real compiler output with their manifests, made without the cost of a build."""

import contextlib
import functools
import http.server
import tempfile
import threading
from pathlib import Path

import toolkit

from wheelforge.plan.digest import settings_digest
from wheelforge.support.digest import file_digest
from wheelforge.wheel.archive import pack
from wheelforge.wheelhouse.manifest import Manifest, manifest_path

KERNELS = """
__global__ void scale(float *x) { x[threadIdx.x] *= 2; }
__global__ void shift(float *x) { x[threadIdx.x] += 1; }
"""


@functools.cache
def fatbin(targets, source=KERNELS, cuda="12.9"):
    """`targets` are words such as `sm_80 compute_90`."""
    flags = [f"-gencode=arch=compute_{word.partition('_')[2]},code={word}" for word in targets.split()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(source)
        toolkit.nvcc(cuda, "-fatbin", *flags, "k.cu", "-o", "k.fatbin", cwd=folder)
        return Path(folder, "k.fatbin").read_bytes()


def make_wheel(out, files, version="1.0", tag="cp311-cp311-manylinux_2_28_x86_64", name="mylib", metadata=""):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = {
        "mylib/__init__.py": f"VERSION = {version!r}\n".encode(),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}".encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
        **files,
    }
    with tempfile.TemporaryDirectory() as tree:
        for path, data in files.items():
            Path(tree, path).parent.mkdir(parents=True, exist_ok=True)
            Path(tree, path).write_bytes(data)
        return pack(Path(tree), out, epoch=0)


def wheel_for(out, cell, *more_cells, source="", version="1.0", code=None, tag=None, metadata=""):
    """The wheel and manifest that a build of these cells would leave."""
    targets = [str(target) for target in cell.targets]
    wheel = make_wheel(
        out,
        {"mylib/kernels.fatbin": code or fatbin(" ".join(targets), KERNELS, cell.cuda_version)},
        version + ("+" + cell.local_label if cell.local_label else ""),
        tag
        or f"{cell.python_tag}-{'abi3' if more_cells else cell.python_tag}-manylinux_2_28_{cell.platform}",
        "mylib" + cell.name_suffix,
        metadata,
    )
    write_manifest(wheel, cell, *more_cells, source=source)
    return wheel


def write_manifest(wheel, cell, *more_cells, source, **fields):
    manifest = Manifest(
        wheel=wheel.name,
        sha256=file_digest(wheel),
        size=wheel.stat().st_size,
        cells={each.id: "" for each in (cell, *more_cells)},
        cuda=cell.cuda_version,
        torch=cell.torch,
        platform=cell.platform,
        sm_set=cell.sm_set,
        targets=list(map(str, cell.targets)),
        source=source,
        settings=settings_digest(cell),
        lock="",
        engine="local",
        toolchain={},
        kernels={},
        **fields,
    )
    manifest_path(wheel).write_text(manifest.model_dump_json())


@contextlib.contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def serving(folder, requests=None):
    """The address of a folder served on loopback. `requests` collects the paths asked for."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *unused):
            if requests is not None:
                requests.append(self.path)

    handler = functools.partial(Handler, directory=folder)
    with running(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}"
