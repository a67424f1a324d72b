"""The generated projects' build backend. It runs the commands of build.json, and packs the library."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path


def version():
    """From the nearest version tag, as setuptools-scm has it."""
    command = ["git", "describe", "--tags", "--long", "--match", "v*"]
    tag, distance, _ = subprocess.check_output(command, text=True).split("-")
    return f"{tag[1:]}.post{distance}"


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    env = os.environ | {"PYTHON_INCLUDE": sysconfig.get_path("include")}
    for command in json.loads(Path("build.json").read_text()):
        print(command)
        subprocess.run(command, shell=True, env=env, check=True)

    release = version()
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    tag = f"{python}-{python}-manylinux_2_28_{os.uname().machine}"
    name = f"tiny-{release}-{tag}.whl"
    info = f"tiny-{release}.dist-info"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        wheel.write("_C.so", "tiny/_C.so")
        wheel.writestr("tiny/__init__.py", "")
        for path in sorted(Path("data").iterdir()):
            wheel.write(path, f"tiny/{path}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {release}\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
        members = [*wheel.namelist(), f"{info}/RECORD"]
        wheel.writestr(f"{info}/RECORD", "".join(f"{member},,\n" for member in members))
    return name
