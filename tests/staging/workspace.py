"""A recipe made real with git: the project's repository, and the tree that its user has."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from staging.backends import build_files
from staging.recipe import CHECKOUTS, SDISTS

GIT_SETTINGS = """\
[user]
name = test
email = test@example.invalid
[init]
defaultBranch = main
[protocol "file"]
allow = always
[uploadpack]
allowFilter = true
[gc]
auto = 0
[maintenance]
auto = false
"""
LFS_SETTINGS = """\
[filter "lfs"]
process = git-lfs filter-process
clean = git-lfs clean -- %f
smudge = git-lfs smudge -- %f
required = true
"""
LFS_ATTRIBUTES = "*.bin filter=lfs -text\n"
TIME = "1700000000"


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text)


class Workspace:
    def __init__(self, recipe, folder, python):
        self.recipe = recipe
        self.folder = folder
        self.python = python
        self.home = folder / "home"
        self.upstream = folder / "upstream"
        self.tree = folder / "user's tree"
        self.subfolder = "." if recipe.layout == "root" else "bindings/python"
        self.project = self.tree / self.subfolder
        self.uses_lfs = self.has("lfs") or self.has("lfs pointers")

    def has(self, feature):
        return feature in self.recipe.features

    def run(self, folder, *command, home=None):
        env = {
            "PATH": f"{Path(self.python).parent}:{os.environ['PATH']}",
            "HOME": str(home or self.home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_AUTHOR_DATE": f"{TIME} +0000",
            "GIT_COMMITTER_DATE": f"{TIME} +0000",
            "SOURCE_DATE_EPOCH": TIME,
        }
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True)

    def git(self, folder, *words):
        self.run(folder, "git", *words)

    def build(self, project, kind, output, home=None):
        flags = ("--no-isolation", "--skip-dependency-check", f"--outdir={output}")
        self.run(project, self.python, "-m", "build", f"--{kind}", *flags, home=home)
        (built,) = output.iterdir()
        return built

    def create(self):
        """Returns the folder of the matrix."""
        self._configure(lfs=self.uses_lfs)
        self._create_upstream()
        # Without git-lfs enabled, a clone gets the pointers.
        self._configure(lfs=self.has("lfs") and not self.has("lfs pointers"))
        self._clone()
        self._change()
        project = self._hand_over()
        matrix = f"cuda: 13.0\npython: 3.12\nsm: 80\nproject: {json.dumps(project)}\n"
        write(self.folder, {"farm/matrix.yaml": matrix})
        return self.folder / "farm"

    def pull_large_files(self):
        self._configure(lfs=True)
        self.git(self.tree, "lfs", "pull")
        self.git(self.tree, "submodule", "foreach", "--recursive", "git lfs pull")

    def clean(self):
        """Make the user's tree the clean checkout, whose wheel is the right one."""
        if self.recipe.form not in (*CHECKOUTS, "git source"):
            return
        if self.has("lfs pointers"):
            self.pull_large_files()
        if self.has("ignored files"):
            self.git(self.tree, "clean", "-fdX")
            self.git(self.tree, "submodule", "foreach", "--recursive", "git clean -fdX")
        self.git(self.tree, "status")  # It refreshes the index, which `git diff-index` relies on.

    def _configure(self, lfs):
        settings = GIT_SETTINGS + (LFS_SETTINGS if lfs else "")
        if self.has("abbreviation"):
            settings += "[core]\nabbrev = 11\n"
        if self.has("crlf"):
            settings += "[core]\nautocrlf = true\n"
        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / ".gitconfig").write_text(settings)

    def _commit(self, folder, files):
        write(folder, files)
        self.git(folder, "init", "-q", "--template=")
        self.git(folder, "add", "-A")
        self.git(folder, "commit", "-qm", "Add files")

    def _create_library(self):
        library = self.folder / "library"
        files = {"library.h": "library\n", "include/more.h": "more\n", ".gitignore": "*.log\n"}
        if self.uses_lfs:
            files |= {".gitattributes": LFS_ATTRIBUTES, "table.bin": "the library's large file"}
        self._commit(library, files)
        if self.has("nested submodule"):
            self._commit(self.folder / "inner", {"inner.h": "inner\n"})
            self.git(library, "submodule", "add", "../inner", "third/inner")
            self._commit(library, {})
        self.git(library, "tag", "lib-7")
        self._commit(library, {"library.h": "after the tag\n"})

    def _create_upstream(self):
        project = self.upstream / self.subfolder
        write(project, build_files(self.recipe.backend, os.path.relpath(self.upstream, project)))
        write(project, {"pkg/__init__.py": "", "pkg/data/größe 1.txt": "data\n", "pkg/data/gone.txt": ""})
        write(project, {"pkg/run.sh": "#!/bin/sh\n", "pkg/start.o": "object", "build/notes.md": ""})
        (project / "pkg/run.sh").chmod(0o755)
        write(project, {".gitignore": "*.log\n*.egg-info\n_version.py\n"})
        write(self.upstream, {"README": "", "docs/page.md": "page\n", "shared/data/table.txt": "shared\n"})
        write(self.upstream, {"shared/.gitignore": "*.log\n"})
        if self.uses_lfs:
            write(project, {".gitattributes": LFS_ATTRIBUTES, "pkg/data/weights.bin": "a large file"})
        if self.has("export-ignore"):
            write(project, {"pkg/.gitattributes": "secret.txt export-ignore\n", "pkg/secret.txt": ""})
        self._add_links(project / "pkg")
        self._commit(self.upstream, {})
        self._add_submodules(project / "pkg")
        if self.recipe.tags != "none":
            annotation = [] if self.recipe.tags == "light" else ["-m", "Release"]
            self.git(self.upstream, "tag", *annotation, "v1.2.0")
        if self.recipe.tags == "behind":
            self._commit(self.upstream, {"docs/page.md": "more\n"})

    def _add_links(self, package):
        links = {}
        if self.has("inner links"):
            links |= {"alias.txt": "data/größe 1.txt", "aliases": "data"}
        if self.has("absolute link"):
            links["absolute.sh"] = self.project / "pkg/run.sh"
        if self.has("links in the checkout"):
            shared = os.path.relpath(self.upstream / "shared", package)
            links |= {"shared": f"{shared}/data", "table.txt": f"{shared}/data/table.txt"}
            (self.upstream / "shared/data/page.md").symlink_to("../../docs/page.md")
        if self.has("links outside"):
            outside = self.folder / "outside"
            write(outside, {"file.txt": "outside\n", "folder/within.txt": "within\n"})
            links |= {"outside.txt": outside / "file.txt"}
            links |= {"outside": os.path.relpath(outside / "folder", package)}
        if self.has("linked submodule"):
            links["include"] = os.path.relpath(self.upstream / "third_party/library/include", package)
        for name, target in links.items():
            end = (package / target).resolve()
            is_own_folder = end.is_relative_to(package.parent) and not end.suffix
            # setuptools fails on such a link if setuptools-scm lists it.
            if not (is_own_folder and self.recipe.backend == "setuptools-scm"):
                (package / name).symlink_to(target)

    def _add_submodules(self, package):
        paths = []
        if self.has("submodule") or self.has("nested submodule"):
            paths.append(package / "vendor")
        if self.has("linked submodule"):
            paths.append(self.upstream / "third_party/library")
        if self.has("empty submodule"):
            paths.append(package / "optional")
        if not paths:
            return
        self._create_library()
        for path in paths:
            self.git(self.upstream, "submodule", "add", "../library", path.relative_to(self.upstream))
        self._commit(self.upstream, {})

    def _clone(self):
        form = self.recipe.form
        flags = {
            "shallow": ["--depth=1"],
            "sparse": ["--depth=2", "--sparse", "--filter=blob:none"],
            "borrowed": [f"--reference={self.upstream}"],
        }.get(form, [])
        clone = self.folder / "first" if form == "work tree" else self.tree
        self.git(self.folder, "clone", "-q", *flags, self.upstream.as_uri(), clone)
        if form == "work tree":
            self.git(clone, "worktree", "add", "-b", "release/2", self.tree)
        if form == "sparse":
            folders = ["pkg", "bindings", "shared", "third_party"]
            if self.has("links in the checkout"):
                folders.append("docs")
            self.git(self.tree, "sparse-checkout", "set", *folders)
        if form in ("detached", "git source"):
            self.git(self.tree, "checkout", "-q", "--detach")
        if (self.tree / ".gitmodules").exists():
            self.git(self.tree, "submodule", "update", "--init", "--recursive")
        if self.has("empty submodule"):
            self.git(self.project, "submodule", "deinit", "-f", "pkg/optional")

    def _change(self):
        if self.has("ignored files") and self.recipe.form in CHECKOUTS:
            write(self.project, {"pkg/data/run.log": "", "pkg/logs/old.log": ""})
            write(self.tree, {"shared/data/run.log": ""})
            if (self.project / "pkg/vendor").exists():
                write(self.project, {"pkg/vendor/run.log": ""})
        if self.has("edit"):
            write(self.project, {"pkg/__init__.py": "# edited\n"})
        if self.has("edit elsewhere"):
            write(self.tree, {"README": "edited\n"})
        if self.has("addition"):
            write(self.project, {"pkg/added.txt": "", "pkg/untracked.txt": ""})
            self.git(self.project, "add", "pkg/added.txt")
        if self.has("deletion"):
            self.git(self.project, "rm", "-q", "--cached", "pkg/data/gone.txt")

    def _hand_over(self):
        """Bring the tree into its form. Returns the matrix's `project`."""
        form = self.recipe.form
        if form in SDISTS:
            return self._unpack_sdist()
        if form == "folder":
            for path in list(self.tree.rglob(".git")):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        if self.recipe.layout == "subfolder":
            return str(self.project)
        origin = {"git": self.upstream.as_uri()} if form == "git source" else {"path": str(self.tree)}
        return origin if self.recipe.layout == "root" else origin | {"subdirectory": self.subfolder}

    def _unpack_sdist(self):
        sdist = self.build(self.project, "sdist", self.folder / "sdist")
        downloads = self.folder / "downloads"
        if self.recipe.form == "sdist in a checkout":
            self._commit(downloads, {".gitignore": "*.egg-info\n_version.py\n*.o\n"})
        self.project = downloads / "unpacked"
        self.project.mkdir(parents=True)
        self.run(self.project, "tar", "-xf", sdist, "--strip-components=1")
        return str(sdist if self.recipe.form == "sdist" else self.project)
