"""Making an environment from a seed: libraries in several releases and copies, search paths, and damage."""

import os
import random
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from environments import Env

from dlopen.linker import Library, libc

NAMES = ("aa", "bb", "cc", "dd")
PACKAGES = ("app", "ops", "extra")
RELEASES = (
    *[("{0}_old@@V1", "{0}_new@@V2")] * 6,
    ("{0}_old@@V1",),
    ("{0}_old", "{0}_new"),
    ("{0}_old",),
    ("{0}_old@V1", "{0}_new@@V2"),
    ("{0}_old@@V1", "{0}_new@V2"),
    ("{0}_old@V1", "{0}_old@@V2", "{0}_new@@V2"),
    ("{0}_old@@V2", "{0}_new@@V1"),
    ("{0}_old@@V1", "{0}_new", "{0}_other@@V2"),
    ("{0}_old@@V1", "{0}_other@@V2", "aa_new@@V2"),
)
INTERPRETERS = (
    (),
    ("-no-pie",),
    ("-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib",),  # As conda's.
    ("-Wl,--enable-new-dtags,-rpath,$ORIGIN/../lib",),
)
DAMAGE = ("text", "empty", "other cpu", "other class", "program", "folder", "dangling", "link", "overwritten")


@dataclass
class Generated:
    prefix: Path
    library_path: str
    first: list[Path]
    """The modules that importing any package loads."""


def generate(seed, folder, linker):
    return _Generator(random.Random(seed), folder, linker).environment()


class _Generator:
    def __init__(self, chance, folder, linker):
        self.chance = chance
        self.linker = linker
        self.env = Env(folder / "env")
        self.outside = [folder / "opt", folder / "env/lib"]
        self.folders = [self.env.site / package / "lib" for package in PACKAGES] + self.outside
        self.homes = {name: chance.choice(self.folders[:3] * 3 + self.outside) for name in NAMES}
        self.files = {package: {} for package in PACKAGES}

    def environment(self):
        chance = self.chance
        for folder in (*self.folders, self.env.prefix / "bin"):
            folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.linker.program(*chance.choice(INTERPRETERS)), self.env.prefix / "bin/python")
        copies = []
        for name in NAMES:
            for folder in {
                self.homes[name]: 0,
                **dict.fromkeys(chance.sample(self.folders, chance.randrange(2))),
            }:
                copies.append(folder / f"lib{name}.so.1")
                self._put(copies[-1], self._library(name, folder))
        for package in PACKAGES:
            folder = self.env.site / package
            module = replace(self._user(NAMES, folder), defines=("PyInit__C",), has_kernels=True)
            self._put(folder / "_C.so", module)

        imports_app = chance.random() < 0.3
        for package, files in self.files.items():
            files[f"{package}/__init__.py"] = "import app._C" if imports_app else "import os"
            self.env.install(package, files)
        if chance.random() < 0.4:
            self._damage(chance.choice(copies), chance.choice(copies))
        library_path = chance.sample(self.folders, chance.choice((0, 0, 1, 2)))
        first = [self.env.site / "app/_C.so"] if imports_app else []
        return Generated(self.env.prefix, chance.choice(":;").join(map(str, library_path)), first)

    def _put(self, path, library):
        content = self.linker.link(library).read_bytes()
        if path.is_relative_to(self.env.site):
            name = path.relative_to(self.env.site)
            self.files[name.parts[0]][str(name)] = content
        else:
            path.write_bytes(content)

    def _release(self, name):
        return Library(f"lib{name}.so.1", tuple(each.format(name) for each in self.chance.choice(RELEASES)))

    def _library(self, name, folder):
        # Mostly a library links later ones. Now and then that makes a circle.
        others = [each for each in NAMES if each > name or (each != name and self.chance.random() < 0.1)]
        release = self._release(name)
        soname = self.chance.choice([release.soname] * 10 + [None, "libdd.so.1"])
        return replace(self._user(others, folder), soname=soname, defines=release.defines)

    def _user(self, names, folder):
        """A library that links and calls some of these."""
        chance = self.chance
        linked = chance.sample(names, min(len(names), chance.choice((0, 1, 1, 2))))
        links = [self._release(name) for name in linked]
        calls = {"getpid"}
        for link in links:
            callable_names = [each.partition("@")[0] for each in link.defines if each.count("@") != 1]
            calls.add(chance.choice(callable_names))
        for name, share in (("PyPresent", 0.3), ("PyAbsent", 0.02), (f"{chance.choice(NAMES)}_old", 0.08)):
            if chance.random() < share:
                calls.add(name)
        links.append(libc("GLIBC_9.9") if chance.random() < 0.02 else libc())
        return Library(
            calls=tuple(sorted(calls)),
            weak=("absent",) * (chance.random() < 0.2),
            unused=("never",) * (chance.random() < 0.2),
            links=tuple(links),
            flags=self._search_path(linked, folder),
        )

    def _search_path(self, linked, origin):
        chance = self.chance
        folders = [self.homes[name] for name in linked if chance.random() < 0.85]
        folders += chance.sample(self.folders, chance.choice((0, 0, 1, 3)))
        chance.shuffle(folders)
        entries = []
        for folder in folders:
            relative = os.path.relpath(folder, origin)
            spellings = [f"$ORIGIN/{relative}"] * 6 + [
                f"${{ORIGIN}}/{relative}/",
                f"$ORIGIN/gone/../{relative}",
            ]
            entries.append(chance.choice([*spellings, str(folder)]))
        kind = chance.choice(("--enable-new-dtags", "--disable-new-dtags"))
        return (kind, "-rpath", ":".join(entries)) if entries else ()

    def _damage(self, path, other):
        content = bytearray(path.read_bytes())
        others_content = other.read_bytes()
        path.unlink()
        match self.chance.choice(DAMAGE):
            case "text":
                path.write_text("INPUT(libother.so)\n" * 9)
            case "empty":
                path.touch()
            case "other cpu":
                content[18] = 62 + 183 - content[18]
                path.write_bytes(content)
            case "other class":
                content[4] = 1
                path.write_bytes(content)
            case "program":
                shutil.copy(self.linker.program(), path)
            case "folder":
                path.mkdir()
            case "dangling":
                path.symlink_to("gone")
            case "link":  # $ORIGIN is then the link's folder, not the file's.
                target = self.env.prefix / "moved.so"
                target.write_bytes(content)
                path.symlink_to(target)
            case "overwritten":
                path.write_bytes(others_content)
