"""`--platform win_amd64`, from any machine."""

import os

import pytest
from environments import faults, kernels, report, run, write
from servers import write_wheel

from wheelforge.indexes.wanted import WantedWheels


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """A Windows `pip freeze`, and the folder of its wheels."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def add(name, platform, sm, requires=()):
        wheel = write_wheel(tmp_path / "wheels", name, "1.0", requires, {f"{name}.fatbin": kernels(sm)})
        wheel.rename(wheel.with_name(wheel.name.replace("-any.", f"-{platform}.")))

    needs = ["extra; sys_platform == 'win32' and platform_machine == 'AMD64'", "nccl; os_name == 'posix'"]
    add("ops", "win_amd64", 90, needs)
    add("ops", "manylinux_2_28_x86_64", 80)
    add("extra", "win_amd64", 90)
    add("pywin32", "win_amd64", 90)
    write(tmp_path, {"r.txt": "ops==1.0\r\npywin32==1.0\r\n".encode("utf-16")})


@pytest.mark.parametrize(("text", "tag"), [("win_amd64", "win_amd64"), ("Windows-ARM64", "win_arm64")])
def test_the_names_of_windows(text, tag):
    assert WantedWheels.parse(text, None).platform_tags == [tag]


def test_a_requirement_means_its_windows_wheel(wheels, capsys):
    _, out, _ = run(capsys, "ops==1.0", "--platform", "win_amd64")
    assert out.startswith("ops-1.0-py3-none-win_amd64.whl")


@pytest.mark.integration
def test_markers_are_judged_for_windows(wheels, capsys):
    found = report(capsys, "-r", "r.txt", "--platform", "win_amd64", "--gpu", "9.0")
    assert [(file["name"], file["ok"]) for file in found["files"]] == [
        ("extra", True),
        ("ops", True),
        ("pywin32", True),
    ]


@pytest.mark.integration
def test_a_freeze_from_windows_asks_for_the_platform(wheels, capsys):
    code, _, err = run(capsys, "-r", "r.txt", "--platform", "x86_64")
    assert (code, "--platform win_amd64" in err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("cufinufft==2.5.1", [(None, "warning", "library-missing")]),
        ("cyllama-cuda12==0.7.0", [(None, "warning", "library-missing")]),
        ("catboost==1.2.10", []),
    ],
)
def test_published_wheels(capsys, requirement, expected):
    machine = ("--platform", "win_amd64", "--python-version", "3.12", "--gpu", "7.5")
    assert faults(report(capsys, requirement, *machine)) == expected
