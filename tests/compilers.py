"""Calling the compilers in CUDA_HOME as a build does, and the plain compilers behind them."""

import collections
import dataclasses
import subprocess

from elftools.elf.elffile import ELFFile

from wheelforge.build.environment import build_environment, matrix_environment
from wheelforge.build.provision import Provision

TARGETS = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 86, 90)]


class Compiler:
    def __init__(self, session, folder):
        self.session = session
        self.folder = folder
        self.toolchains = {}

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def workspace_and_toolchain(self, cuda, python):
        (cell,) = [c for c in self.session.plan.cells if (c.cuda_version, c.python) == (cuda, python)]
        workspace = self.session.workspace(cell)
        if cell.id not in self.toolchains:
            self.toolchains[cell.id] = Provision(
                workspace, self.session.lock, self.session.engine
            ).toolchain()
        return workspace, self.toolchains[cell.id]

    def python_headers(self, cuda="13.0", python="3.12"):
        _, toolchain = self.workspace_and_toolchain(cuda, python)
        return f"-I{toolchain.python}/include/python{python}"

    def run(
        self,
        *command,
        cuda="13.0",
        python="3.12",
        cached=True,
        plain=False,
        code=0,
        stdin="",
        profile=False,
        **env,
    ):
        """`cached=False` is what `--no-cache` does. With `plain`, the launcher stands aside."""
        workspace, toolchain = self.workspace_and_toolchain(cuda, python)
        workspace = dataclasses.replace(workspace, use_cache=cached, profile=profile)
        workspace.journal.write_text("")
        # A Python's prefix is laid out like a virtual environment, and nothing is imported here.
        full = build_environment(workspace, toolchain, toolchain.python, toolchain.python, self.folder)
        full |= matrix_environment(workspace.cell.build_specs[0]) | {
            "PATH": f"{full['PATH']}:/usr/bin:/bin",
            **env,
        }
        if plain:
            del full["WHEELFORGE_LAUNCHER"]
        done = subprocess.run(command, cwd=self.folder, env=full, input=stdin, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        self.said = done.stderr
        self.steps = collections.Counter(event for event, _ in workspace.read_journal().cache_uses)
        self.workspace = workspace

    @property
    def journal(self):
        return self.workspace.read_journal()

    def __call__(self, *flags, cuda="13.0", python="3.12", program="nvcc", source="k.cu", **options):
        """Compile one source, and return its device code or else its data."""
        command = [program, self.python_headers(cuda, python), "-c", source, "-o", "out.o", *flags]
        self.run(*command, cuda=cuda, python=python, **options)
        return self.section(".nv_fatbin" if program == "nvcc" else ".data")

    def section(self, name, file="out.o"):
        with (self.folder / file).open("rb") as opened:
            return ELFFile(opened).get_section_by_name(name).data()
