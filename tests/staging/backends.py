"""The build files of each backend. Each packs the package `pkg` in its usual way, and compiles nothing."""

# What hand-written build scripts ask of git.
VERSION_SCRIPT = """\
import pathlib, re, subprocess

def git(*words):
    done = subprocess.run(["git", *words], capture_output=True, text=True)
    return f"{done.returncode} {done.stdout}"

if pathlib.Path("PKG-INFO").exists():
    print(re.search("^Version: (.*)", pathlib.Path("PKG-INFO").read_text(), re.M)[1])
else:
    answers = [
        git("diff-index", "--quiet", "HEAD"),
        git("describe", "--tags", "--always", "--dirty"),
        git("rev-parse", "--abbrev-ref", "HEAD"),
        git("rev-list", "--count", "HEAD"),
        git("-C", "pkg/vendor", "describe", "--tags", "--always"),
    ]
    print("1.0+" + ".".join(re.findall("[0-9a-z]+", " ".join(answers).lower())))
"""

SETUP = """\
import subprocess, sys
from setuptools import setup

version = subprocess.check_output([sys.executable, "version.py"], text=True).strip()
setup(name="pkg", version=version, packages=["pkg"], package_data={"pkg": ["**/*"]})
"""

SCM = """
[tool.setuptools_scm]
root = "{root}"
fallback_version = "0.1"
version_file = "pkg/_version.py"
"""

SETUPTOOLS_SCM = """\
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[project]
name = "pkg"
dynamic = ["version"]

[tool.setuptools]
packages = ["pkg"]
"""

SCIKIT_BUILD_CORE = """\
[build-system]
requires = ["scikit-build-core", "setuptools-scm"]
build-backend = "scikit_build_core.build"

[project]
name = "pkg"
dynamic = ["version"]

[tool.scikit-build]
metadata.version.provider = "scikit_build_core.metadata.setuptools_scm"
sdist.include = ["pkg/_version.py"]
"""

CMAKE = """\
cmake_minimum_required(VERSION 3.15)
project(pkg NONE)
install(DIRECTORY pkg/data/ DESTINATION pkg/installed FILES_MATCHING PATTERN "*.txt")
"""

MESON_PYTHON = """\
[build-system]
requires = ["meson-python"]
build-backend = "mesonpy"

[project]
name = "pkg"
dynamic = ["version"]
"""

MESON = """\
project('pkg', version: run_command('python', 'version.py', check: true).stdout().strip())
install_subdir('pkg', install_dir: import('python').find_installation().get_install_dir())
"""


def build_files(backend, root):
    """`root` leads from the project to the root of its repository."""
    scm = SCM.format(root=root)
    return {
        "setuptools": {
            "setup.py": SETUP,
            "version.py": VERSION_SCRIPT,
            "MANIFEST.in": "include version.py\n",
        },
        "setuptools-scm": {"pyproject.toml": SETUPTOOLS_SCM + scm},
        "scikit-build-core": {"pyproject.toml": SCIKIT_BUILD_CORE + scm, "CMakeLists.txt": CMAKE},
        "meson": {"pyproject.toml": MESON_PYTHON, "meson.build": MESON, "version.py": VERSION_SCRIPT},
    }[backend]
