"""The keys for projects that need more than targets."""

from pathlib import Path

import pytest
from matrices import cell

from wheelforge.matrix.load import plan_from
from wheelforge.matrix.problems import MatrixError
from wheelforge.project.pyproject import config_arguments

AXES = "cuda: [12.6, 13.0]\npython: 3.12\nsm: 80\n"


def cells(text):
    return plan_from(Path("matrix.yaml"), (AXES + text).encode()).cells


def test_overrides_add_packages_and_replace_build_overrides_by_name():
    old, new = cells(
        "packages: glm\nbuild-overrides: [torch, 'Num_Py<2']\noverrides:\n"
        "- {when: {cuda: 13}, force-targets: true, packages: ['Eigen <5'], build-overrides: num-py>=2}\n"
    )
    assert (old.force_targets, old.packages, old.build_overrides) == (False, ("glm",), ("torch", "Num_Py<2"))
    assert new.force_targets
    assert new.packages == ("glm", "eigen <5")
    assert new.build_overrides == ("torch", "num-py>=2")


@pytest.mark.parametrize(
    "spec", ["eigen<5", "eigen=3.4", "eigen 3.4.*", "eigen >=3.4, <5", "libblas * *mkl", "a=1.0=h_0", "x264"]
)
def test_conda_specs_are_kept(spec):
    assert cells(f"packages: ['{spec}']")[0].packages == (spec,)


def test_config_settings_may_be_a_mapping():
    cell = cells("config-settings:\n  cmake.define.X: ON\n  setup-args: [-Da=1.10, -Db]\n  empty: ''\n")[0]
    assert cell.build_specs[0].config_settings == (
        "cmake.define.X=ON",
        "setup-args=-Da=1.10",
        "setup-args=-Db",
        "empty=",
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("packages: [eigen >=3,<5]", "not a conda package"),
        ("packages: glm eigen", "not a conda package"),
        ("packages: nvidia::cutlass", "no channel or URL"),
        ("build-overrides: [torch=2.8]", "not a requirement"),
        ("config-settings: [--cuda_ext]", "not KEY=VALUE"),
        ("config-settings: [=1]", "not KEY=VALUE"),
        ("config-settings: {cmake: {define: X}}", "cmake needs a value"),
        ("config-settings: {a: }", "a needs a value"),
        ("force-targets: 80", "neither true nor false"),
    ],
)
def test_errors_show_the_line(line, message):
    with pytest.raises(MatrixError, match=message) as raised:
        cells(line)
    assert f"4 | {line}" in str(raised.value)


def test_config_settings_take_placeholders_and_keep_the_backends_own():
    planned = cell(config_settings='["archs={sm}", "build-dir=build/{cuda_tag}/{wheel_tag}", "a={{sm}}"]')
    filled = ("archs=80;90", "build-dir=build/cu129/{wheel_tag}", "a={sm}")
    assert planned.build_specs[0].config_settings == filled


def test_each_group_of_a_split_wheel_has_its_own_targets_in_config_settings():
    planned = cell(config_settings='["archs={sm}"]', layout="split")
    arguments = [config_arguments(spec) for spec in planned.build_specs]
    assert arguments == [["--config-setting=archs=80"], ["--config-setting=archs=90"]]
