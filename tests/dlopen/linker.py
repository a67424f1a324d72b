"""Linking many small libraries cheaply: each object is assembled once, and ld is called directly."""

import functools
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

from environments import kernels

OLDEST_GLIBC = {"x86_64": "GLIBC_2.2.5", "aarch64": "GLIBC_2.17"}[platform.machine()]


@dataclass(frozen=True)
class Library:
    soname: str | None = None
    defines: tuple[str, ...] = ()
    """Each is `name`, `name@@DEFAULT_VERSION` or `name@HIDDEN_VERSION`."""
    calls: tuple[str, ...] = ()
    weak: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    """Undefined symbols that no relocation names."""
    links: tuple["Library", ...] = ()
    """As they were at build time."""
    flags: tuple[str, ...] = ()
    has_kernels: bool = False


def libc(version=OLDEST_GLIBC):
    return Library("libc.so.6", defines=(f"getpid@@{version}",))


class Linker:
    def __init__(self, folder):
        self.folder = folder
        self.count = 0
        self.link = functools.cache(self._link)
        self.program = functools.cache(self._program)
        self._assemble = functools.cache(self._object)

    def _new_path(self):
        self.count += 1
        return self.folder / str(self.count)

    def _object(self, source):
        path = self._new_path()
        subprocess.run(["as", "--noexecstack", "-o", path], input=f".data\n{source}\n".encode(), check=True)
        return path

    def _link(self, library):
        sources = [".quad 0", *map(_definition, library.defines)]
        sources += [f".quad {name}" for name in library.calls]
        sources += [f".weak {name}\n.quad {name}" for name in library.weak]
        sources += [f".globl {name}" for name in library.unused]
        if library.has_kernels:
            sources.append(f'.section .nv_fatbin, "a"\n.balign 8\n.byte {",".join(map(str, kernels(90)))}')
        path = self._new_path()
        command = ["ld", "-shared", "-o", path, *map(self._assemble, sources), *map(self.link, library.links)]
        if library.soname:
            command += ["-soname", library.soname]
        if versions := sorted({name.rpartition("@")[2] for name in library.defines if "@" in name}):
            script = self._new_path()
            script.write_text("".join(f"{version} {{}};" for version in versions))
            command += ["--version-script", script]
        subprocess.run([*command, *library.flags], check=True)
        return path

    def _program(self, *flags):
        path = self._new_path()
        source = Path(__file__).with_name("python.c")
        subprocess.run(["gcc", source, "-rdynamic", "-o", path, "-ldl", *flags], check=True)
        return path


def _definition(name):
    label = name.replace("@", "_")
    source = f".globl {label}\n.type {label}, @object\n.size {label}, 8\n{label}: .quad 0"
    return f"{source}\n.symver {label}, {name}" if "@" in name else source
