"""The steps of a wheel's test, in a real environment."""

import dataclasses
import os
import subprocess
import venv
from unittest import mock

import pytest
from wheel_trees import make_tree

from wheelforge.build.wheel_test import BuildUnderTest, WheelTest
from wheelforge.matrix.load import load_plan
from wheelforge.toolchain.venv import site_packages
from wheelforge.wheel.archive import pack, unpack

pytestmark = pytest.mark.integration

PKGUTIL = '__path__ = __import__("pkgutil").extend_path(__path__, __name__)\n'
BROKEN = "raise RuntimeError\n"
NEEDY = "import not_installed\n"


def installed(folder, files):
    """The wheel's test, and the variables of its environment, which has the wheel already."""
    (folder / "pyproject.toml").touch()
    (folder / "matrix.yaml").write_text("cuda: 13.0\npython: 3.12\nsm: [80]\n")
    wheel = pack(make_tree(folder / "tree", files), folder, epoch=0)
    venv.create(folder / "env", symlinks=True)
    unpack(wheel, site_packages(folder / "env"))
    test = WheelTest(load_plan(folder).cells[0], wheel, folder / "env", lambda requires: None)
    return test, {"PATH": f"{folder}/env/bin:{os.defpath}"}


@pytest.mark.parametrize(
    ("files", "passes"),
    [
        ({"acme/deep/kern/__init__.py": BROKEN}, False),
        ({"acme/kern/__init__.py": "import acme.kern.absent\n"}, False),
        ({"acme/__init__.py": PKGUTIL, "acme/kern/__init__.py": BROKEN}, False),
        ({"my/ops.py": NEEDY}, False),  # The distribution is My.Lib.
        ({"third_party/tool/__init__.py": NEEDY, "csrc/generate.py": BROKEN}, True),
        ({"my/__init__.py": "", "my/optional/__init__.py": NEEDY}, True),
        ({"my/tests/__init__.py": BROKEN, "my/__main__.py": BROKEN}, True),
    ],
)
def test_namespace_packages_are_imported_and_stray_scripts_are_not(tmp_path, files, passes):
    test, env = installed(tmp_path, files)
    codes = [subprocess.run(command, env=env).returncode for _, command in test.prepare_imports()]
    assert codes == [0 if passes else 1]


def test_the_source_tree_does_not_hide_a_package_in_a_namespace(tmp_path):
    test, env = installed(tmp_path, {"acme/kern/__init__.py": "print('wheel')\n"})
    make_tree(tmp_path / "source", {"acme/kern/__init__.py": "print('source')\n"})
    test.prepare_tests()
    command = ["python", "-c", "import acme.kern"]
    assert subprocess.check_output(command, env=env, cwd=tmp_path / "source") == b"wheel\n"


def test_the_tests_requirements_are_installed_only_after_the_imports(tmp_path):
    ready, _ = installed(tmp_path, {"my/__init__.py": ""})
    cell = dataclasses.replace(ready.cell, test_requires=("pytest",))
    events = []
    test = WheelTest(cell, ready.wheel, tmp_path / "env", events.append)
    for _, command in test.prepare_imports():
        events.append(command[-1])
    test.prepare_tests("[test]", ["numpy"])
    assert events == [[str(test.wheel)], "my", [f"{test.wheel}[test]", "pytest", "numpy"]]


@pytest.mark.parametrize(("opened", "code"), [("sm80", 0), ("sm90", 1)])
def test_opening_the_copy_of_another_group_fails_the_test(tmp_path, opened, code):
    copies = {name: f"my/ops.so.{name}" for name in ("sm80", "sm90")}
    test, env = installed(tmp_path, dict.fromkeys(copies.values(), "a library"))
    groups = []
    for name, copy in copies.items():
        groups.append(mock.Mock(gpus=[name], files={"my/ops.so": copy}))
    test.tested = BuildUnderTest(split=mock.Mock(builds=groups))
    test.prepare_tests()
    path = str(site_packages(tmp_path / "env") / copies[opened])
    script = f"import mmap; file = open({path!r}, 'r+'); mapped = mmap.mmap(file.fileno(), 0)"
    command = [*test.tested.each_group()[0].prefix, "python", "-c", script]
    assert subprocess.run(command, env=env).returncode == code
