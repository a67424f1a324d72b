"""One tree's two wheels: from the copy that wheelforge stages, and from the user's clean checkout."""

import os
import shutil
import subprocess
import zipfile
from unittest import mock

from staging.workspace import Workspace
from wheelforge.matrix.load import load_plan
from wheelforge.project.sources.staging import copy_source
from wheelforge.project.sources.tree import read_source
from wheelforge.support.errors import WheelforgeError
from wheelforge.toolchain.lock import Lock


def differences(recipe, folder, python):
    """What differs between the two wheels. It raises if the plain build fails, which proves nothing."""
    workspace = Workspace(recipe, folder, python)
    matrix = workspace.create()
    failure = None
    try:
        staged = staged_wheel(workspace, matrix)
    except WheelforgeError as error:
        failure = f"staging failed: {error}"
    except subprocess.CalledProcessError as error:
        failure = f"the staged build failed: {(error.stdout + error.stderr)[-500:]}"
    workspace.clean()
    plain = workspace.build(workspace.project, "wheel", folder / "plain")
    if failure:
        return [failure]
    return links_to_this_machine(folder / "copy") + wheel_differences(staged, plain)


def staged_wheel(workspace, matrix):
    try:
        subfolder = stage(workspace, matrix)
    except WheelforgeError as error:
        if not (workspace.has("lfs pointers") and "git lfs pull" in str(error)):
            raise
        workspace.pull_large_files()
        subfolder = stage(workspace, matrix)
    # As the engines do: each build gets a copy of the copy, and none of the user's settings.
    copy = shutil.copytree(workspace.folder / "snapshot", workspace.folder / "copy", symlinks=True)
    return workspace.build(copy / subfolder, "wheel", workspace.folder / "staged", home=copy / "no home")


def stage(workspace, matrix):
    env = {"PATH": os.environ["PATH"], "HOME": str(workspace.home), "GIT_CONFIG_NOSYSTEM": "1"}
    env["WHEELFORGE_CACHE"] = str(workspace.folder / "cache")
    with mock.patch.dict(os.environ, env, clear=True):
        source = read_source(load_plan(matrix), matrix / "wheelhouse", lock=Lock(matrix / "matrix.lock"))
        copy_source(source, workspace.folder / "snapshot")
    return source.subfolder


def links_to_this_machine(copy):
    """A container would not have their targets."""
    links = [path for path in copy.rglob("*") if path.is_symlink()]
    return [f"{link} leaves the copy" for link in links if not link.resolve().is_relative_to(copy)]


def wheel_differences(staged, plain):
    found = [] if staged.name == plain.name else [f"{staged.name} should be {plain.name}"]
    ours, theirs = members(staged), members(plain)
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours:
            found.append(f"{name} is missing")
        elif name not in theirs:
            found.append(f"{name} is extra")
        elif ours[name] != theirs[name]:
            found.append(f"{name} differs")
    return found


def members(wheel):
    """Each file's content, and whether it is executable. Names lack the `.dist-info` folder."""
    found = {}
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            name = entry.filename.rpartition(".dist-info/")[2]
            # Meson packs a submodule's `.git`, which in a further work tree names a folder outside it.
            content = b"" if name.endswith("/.git") else archive.read(entry)
            if name != "RECORD":
                found[name] = (content, entry.external_attr >> 16 & 0o100)
    return found
