"""Inputs for the readers: real compiler output, made once in a run, and small files put together by hand."""

import atexit
import functools
import io
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import warnings
import zipfile
from pathlib import Path

import cramjam
import toolkit
import zstandard

from wheelforge.support.folders import cache_folder
from wheelforge.support.store import ensure_folder

SOURCE = r"""
#include <cassert>
#include <cstdio>
__device__ __noinline__ void helper(int* p) { *p *= *p; }
extern "C" {
__global__ void stores(int* p) { *p = 1; }
__global__ void calls(int* p) { helper(p); }
__global__ void checks(int* p) { assert(p[0]); p[1] = 2; }
__global__ void waits(long long n) { long long t = clock64(); while (clock64() - t < n) {} }
__global__ void empty(int* p) {}
__global__ void traps(int* p) { __trap(); }
__global__ void one_traps(int* p) { if (threadIdx.x == 0) __trap(); }
__global__ void asserts(int* p) { assert(0); }
__global__ void prints(int* p) { if (threadIdx.x == 0) printf("needs sm_%d\n", 90); }
}
"""
HOLLOW = {"empty", "traps", "one_traps"}
REPORTING = {"asserts", "prints"}
KERNELS = {"stores", "calls", "checks", "waits", *HOLLOW, *REPORTING}
NEWEST = "13.4"


@functools.cache
def folder():
    made = Path(tempfile.mkdtemp(prefix="wheelforge-samples-"))
    atexit.register(shutil.rmtree, made)
    (made / "k.cu").write_text(SOURCE)
    (made / "tile.cu").write_text("__tile_global__ void tiled(int* p) {}\n")
    (made / "other.cu").write_text('extern "C" __global__ void other(int* p) { *p = 2; }\n')
    return made


@functools.cache
def newest_tools():
    """NVIDIA's own packages of the first release that has both --concat and Tile IR."""
    names = ("cuda-nvcc", "cuda-cuobjdump", "cuda-runtime", "cuda-crt", "nvvm", "cuda-tileiras")
    wanted = [*(f"nvidia-{name}=={NEWEST}.*" for name in names), "nvidia-cuda-cccl==13.*"]
    install = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--python",
        sys.executable,
        "--target",
    ]
    home = cache_folder() / "test-tools" / f"nvcc-{NEWEST}"
    ensure_folder(home, lambda target: subprocess.run([*install, target, *wanted], check=True))
    return home / "nvidia" / "cu13" / "bin"


def cuobjdump(cuda):
    return newest_tools() / "cuobjdump" if cuda == NEWEST else toolkit.tool(cuda, "cuobjdump")


def gencode(targets):
    return [f"-gencode=arch=compute_{target.split('_')[1]},code={target}" for target in targets.split()]


@functools.cache
def compiled(cuda, targets, *options, source="k.cu"):
    """The output has no telling name: readers must know it by its content."""
    output = Path(tempfile.mkdtemp(dir=folder())) / "output"
    arguments = [*gencode(targets), *options, "-Xcompiler=-fPIC", source, "-o", output]
    if cuda == NEWEST:
        command = [newest_tools() / "nvcc", *arguments]
        subprocess.run(command, cwd=folder(), env=toolkit.toolchain_env("13.0"), check=True)
    else:
        toolkit.nvcc(cuda, *arguments, cwd=folder())
    return output


def host_tool(name, *arguments, cwd=None):
    command = [toolkit.tool("12.9", name), *arguments]
    subprocess.run(command, cwd=cwd, env=toolkit.toolchain_env("12.9"), check=True)


def images(inventory):
    return [image for binary in inventory.binaries for fatbin in binary.fatbins for image in fatbin.images]


def faults(inventory):
    problems = [problem for binary in inventory.binaries for problem in binary.problems]
    return problems + [image.undecoded for image in images(inventory) if image.undecoded]


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some tests want a name twice.
        for name, data in members.items() if isinstance(members, dict) else members:
            archive.writestr(name, data)
    return file.getvalue()


def tarred(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def elf(machine, sections, flags=0, abi=0):
    """Each section is (name, type, content, link). The table comes last, as linkers have it."""
    sections = [("", 0, b"", 0), *sections]
    names = b"".join(name.encode() + b"\0" for name, *_ in sections) + b".shstrtab\0"
    body, table, name_at = bytearray(), bytearray(), 0
    for name, kind, content, link in [*sections, (".shstrtab", 3, names, 0)]:
        table += struct.pack("<II16xQQI20x", name_at, kind, 64 + len(body), len(content), link)
        body += content + bytes(-len(content) % 8)
        name_at += len(name) + 1
    fields = (abi, 1, machine, 129, 64 + len(body), flags, 64, 64, len(sections) + 1, len(sections))
    return b"\x7fELF\2\1\1\0" + struct.pack("<B7xHHI16xQIH4xHHH", *fields) + body + table


def cubin(names=("k",), sm=80):
    strings, symbols = bytearray(1), bytearray(24)
    for name in names:
        symbols += struct.pack("<IBBHQQ", len(strings), 0x12, 0x10, 3, 0, 32)
        strings += name.encode() + b"\0"
    code = struct.pack("<4Q", 0x7986, 0, 0x794D, 0)  # A store and an exit.
    sections = [(".strtab", 3, strings, 0), (".symtab", 2, symbols, 1), (".text.k", 1, code, 0)]
    return elf(190, sections, flags=sm, abi=7)


def ptx(body=".visible .entry k(.param .u64 p)\n{\nst.global.u32 [%rd1], 1;\nret;\n}\n"):
    return f".version 8.0\n.target sm_80\n.address_size 64\n{body}".encode()


def entry(payload, kind=2, sm=80, compression=None, claimed=None):
    size, flags = claimed or len(payload), 0x11
    if compression == "lz4":
        payload, flags = bytes(cramjam.lz4.compress_block(payload, store_size=False)), 0x2011
    elif compression == "zstd":
        payload, flags = zstandard.compress(payload), 0x8011
    padded = payload + bytes(-len(payload) % 8)
    packed, unpacked = (len(payload), size) if compression else (0, 0)
    return struct.pack("<HHIQI8xI8xQ8xQ", kind, 0x101, 64, len(padded), packed, sm, flags, unpacked) + padded


def fatbin(*entries):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, sum(map(len, entries))) + b"".join(entries)


def library(code, *others):
    return elf(62, [(".nv_fatbin", 1, code, 0), *others])


def dll(code):
    headers = b"MZ".ljust(60, b"\0") + struct.pack("<I4sHH12xHH", 64, b"PE", 0x8664, 2, 240, 0)
    optional = b"\x0b\x02".ljust(120, b"\0") + struct.pack("<II", 0x1000, 40).ljust(120, b"\0")
    imports = (struct.pack("<12xI24x", 0x1028) + b"cudart64_12.dll").ljust(512, b"\0")
    table = struct.pack("<8sIIII16x", b".idata", 512, 0x1000, 512, 512)
    table += struct.pack("<8sIIII16x", b".nv_fatb", len(code), 0x2000, len(code), 1024)
    return (headers + optional + table).ljust(512, b"\0") + imports + code


def archive(members):
    return b"!<arch>\n" + b"".join(
        f"{name + '/':48}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
        for name, data in members.items()
    )


def shared_library(
    code=b"", *, imports=(), weak=(), exports=(), needed=(), versions=(), data=b"", stack=6, machine=62
):
    """A library as the loader sees it. `versions` pairs a library with a version; `stack` holds its flags."""
    strings = bytearray(1)

    def string(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text.encode()) - 1

    symbols = bytes(24)
    for names, info, section in ((imports, 0x12, 0), (weak, 0x22, 0), (exports, 0x12, 1)):
        for name in names:
            symbols += struct.pack("<IBBHQQ", string(name), info, 0, section, 0, 0)
    needs = b""
    for number, (file, version) in enumerate(versions, 1):
        needs += struct.pack("<HHIII", 1, 1, string(file), 16, 32 if number < len(versions) else 0)
        needs += struct.pack("<IHHII", 0, 0, number + 1, string(version), 0)
    tags = [(1, string(name)) for name in needed]
    strings.extend(bytes(-len(strings) % 8))

    symbols_at = 64 + 3 * 56
    strings_at = symbols_at + len(symbols)
    needs_at = strings_at + len(strings)
    tags += [(6, symbols_at), (5, strings_at), (10, len(strings))]
    tags += [(0x6FFFFFFE, needs_at)] if versions else []
    dynamic = b"".join(struct.pack("<QQ", *tag) for tag in [*tags, (0, 0)])
    sections = [
        (".segments", 1, bytes(3 * 56), 0),
        (".dynsym", 11, symbols, 3),
        (".dynstr", 3, strings, 0),
        (".gnu.version_r", 0x6FFFFFFE, needs, 3),
        (".dynamic", 6, dynamic, 3),
        (".rodata", 1, data, 0),
        (".nv_fatbin", 1, code, 0),
    ]
    file = bytearray(elf(machine, sections))
    segments = [
        (1, 5, 0, len(file)),
        (2, 6, needs_at + len(needs), len(dynamic)),
        (0 if stack is None else 0x6474E551, stack or 0, 0, 0),
    ]
    for index, (kind, flags, start, size) in enumerate(segments):
        struct.pack_into("<IIQQ8xQ16x", file, 64 + 56 * index, kind, flags, start, start, size)
    struct.pack_into("<H", file, 16, 3)
    struct.pack_into("<Q", file, 32, 64)
    struct.pack_into("<HH", file, 54, 56, len(segments))
    return bytes(file)


def windows_module(code, library, imports, exports):
    """A DLL that takes these symbols from one other."""
    return windows_library(code, imports={library: imports}, exports=exports)


def windows_library(code=b"", *, imports=None, exports=(), delayed=(), registered=(), machine=0x8664):
    """A DLL that Windows can load. An import that is a number is an ordinal; exports count from 1.

    An export `f=other.g` is forwarded to that function of another DLL.
    `registered` are the offsets in `code` at which the host code expects a fatbin.
    """
    base = 0x180000000
    data = bytearray(b"\xc3".ljust(8, b"\0"))  # Each export is this `ret`.

    def add(content):
        address = 0x1000 + len(data)
        data.extend(content + bytes(-len(content) % 8))
        return address

    def text(name):
        return add(name.encode() + b"\0")

    def table(form, values):
        return add(b"".join(struct.pack(form, value) for value in values))

    descriptors = b""
    for name, symbols in (imports or {}).items():
        thunks = [each | 1 << 63 if isinstance(each, int) else text(f"\0\0{each}") for each in symbols]
        lookups, addresses = table("<Q", [*thunks, 0]), table("<Q", [*thunks, 0])
        descriptors += struct.pack("<I8xII", lookups, text(name), addresses)
    directories = {1: (add(descriptors + bytes(20)), len(descriptors) + 20)}
    if delayed:
        descriptors = b"".join(struct.pack("<II24x", 1, text(name)) for name in delayed)
        directories[13] = (add(descriptors + bytes(32)), len(descriptors) + 32)
    if exports:
        start, count = add(bytes(40)), len(exports)
        parts = sorted(export.partition("=") for export in exports)
        names = table("<I", [text(name) for name, _, _ in parts])
        functions = table("<I", [text(forward) if forward else 0x1000 for _, _, forward in parts])
        tables = (functions, names, table("<H", range(count)))
        struct.pack_into("<12x7I", data, start - 0x1000, text("a.dll"), 1, count, count, *tables)
        directories[0] = (start, 0x1000 + len(data) - start)

    code_at = 0x1000 + len(data) + -len(data) % 0x1000
    wrappers = b"".join(struct.pack("<IIQQ", 0x466243B1, 1, base + code_at + at, 0) for at in registered)
    sections, body, address = b"", b"", 0x1000
    for name, content in ((b".rdata", data), (b".nv_fatb", code), (b".nvFatBi", wrappers)):
        if content:
            body += bytes(-len(body) % 512)
            place = (len(content), address, len(content), 512 + len(body))
            sections += struct.pack("<8sIIII12xI", name, *place, 0xE0000040)
            body += content
            address += len(content) + -len(content) % 0x1000
    optional = bytearray(240)
    struct.pack_into("<H22xQIIH6xH6xII4xH", optional, 0, 0x20B, base, 0x1000, 512, 6, 6, address, 512, 2)
    struct.pack_into("<I", optional, 108, 16)
    for index, directory in directories.items():
        struct.pack_into("<II", optional, 112 + 8 * index, *directory)
    coff = struct.pack("<I4sHH12xHH", 64, b"PE", machine, len(sections) // 40, 240, 0x2022)
    return (b"MZ".ljust(60, b"\0") + coff + optional + sections).ljust(512, b"\0") + body
