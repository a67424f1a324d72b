"""The order of cells and the handling of their failures, with a fake in place of each cell's build."""

import errno
import threading
from types import SimpleNamespace

import pytest
from matrices import plan

from wheelforge.build import scheduler
from wheelforge.build.session import Options
from wheelforge.support.errors import BuildError, CheckError, InputError, UnavailableError


class FakeSession(SimpleNamespace):
    __hash__ = object.__hash__
    observer = SimpleNamespace(note=print)


class FakeBuild:
    """Notes each step. Its wheel is the Python version that compiled it."""

    def __init__(self, session, result):
        self.session = session
        self.result = result
        self.python = result.cell.python
        self.workspace = SimpleNamespace(cache_uses=lambda: [], secrets={"TOKEN": "hunter2-hunter2"})
        self.freshness = SimpleNamespace(
            key=lambda: result.cell.id,
            serves=lambda wheel: session.abi3,
            was_tested=lambda wheel: self.python in session.finished,
        )

    def step(self, name):
        self.session.steps.append((name, self.python))
        if error := self.session.failures.get((name, self.python)):
            raise error

    def find(self):
        return self.python if self.python in self.session.finished else None

    def withdraw_outdated(self):
        self.step("withdraw")

    def prepare(self):
        self.step("prepare")

    def compile(self):
        self.step("compile")
        return self.python

    def test(self, wheel):
        self.step("test")

    def withdraw_others(self):
        self.step("end")

    def name_empty_submodules(self):
        pass


def deliver(wheel, builds):
    builds[0].step("deliver")
    for build in builds:
        build.result.status = "built"
        build.result.wheel = wheel


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(scheduler, "CellBuild", FakeBuild)
    monkeypatch.setattr(scheduler, "deliver", deliver)
    monkeypatch.setattr(scheduler, "can_build_for", lambda target: target == "x86_64")

    def run(pythons, *, platform="x86_64", abi3=False, finished=(), failures=None):
        """Returns the results by Python, and the steps in order."""
        cells = plan(f"cuda: 13.0\npython: [{pythons}]\nsm: [80]\nplatform: {platform}\n").cells
        session = FakeSession(
            plan=SimpleNamespace(farm=()),
            options=Options(jobs=2, use_cache=False),
            folder=tmp_path,
            abi3=abi3,
            finished=finished,
            failures=failures or {},
            steps=[],
        )
        reported = []
        (results,) = scheduler.build_matrices([scheduler.Work(session, cells, reported.append)])
        assert [result.cell for result in results] == list(cells)
        assert sorted(result.cell.id for result in reported) == sorted(cell.id for cell in cells)
        return {result.cell.python: result for result in results}, session.steps

    return run


def test_matrices_compile_side_by_side(run, tmp_path, monkeypatch):
    both_compile = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(FakeBuild, "compile", lambda build: str(both_compile.wait()))
    matrices = []
    for cuda in ("12.9", "13.0"):
        session = FakeSession(
            plan=SimpleNamespace(farm=()),
            options=Options(jobs=2, use_cache=False),
            folder=tmp_path,
            finished=(),
            failures={},
            steps=[],
        )
        cells = plan(f"cuda: {cuda}\npython: 3.12\nsm: [80]\n").cells
        matrices.append(scheduler.Work(session, cells, lambda result: None))
    assert [result.status for (result,) in scheduler.build_matrices(matrices)] == ["built", "built"]


def pythons_at(name, steps):
    return [python for step, python in steps if step == name]


def test_the_oldest_python_with_a_gil_compiles_first(run):
    results, steps = run("3.14, 3.13t, 3.15")
    assert pythons_at("compile", steps)[0] == "3.14"
    assert all(result.wheel == python for python, result in results.items())


def test_every_outdated_wheel_goes_before_any_download(run):
    _, steps = run("3.11, 3.12, 3.13")
    assert [step for step, _ in steps[:4]] == ["withdraw", "withdraw", "withdraw", "prepare"]


def test_an_abi3_wheel_is_compiled_once_and_tested_in_each_python(run):
    results, steps = run("3.12, 3.10, 3.9", abi3=True)
    assert pythons_at("compile", steps) == pythons_at("deliver", steps) == ["3.9"]
    assert pythons_at("test", steps) == ["3.9", "3.10", "3.12"]
    assert {result.wheel for result in results.values()} == {"3.9"}


def test_an_abi3_wheel_that_fails_in_one_python_is_delivered_for_none(run):
    results, steps = run("3.11, 3.12", abi3=True, failures={("test", "3.12"): CheckError("no import")})
    assert pythons_at("deliver", steps) == []
    assert (results["3.11"].status, results["3.11"].exit_code) == ("failed", CheckError.exit_code)
    assert results["3.11"].message == f"its wheel is also that of {results['3.12'].cell.id}, which failed"


@pytest.mark.parametrize("step", ["withdraw", "prepare", "compile", "test", "deliver"])
def test_a_failed_leader_ends_no_other_cell(run, step):
    results, _ = run("3.11, 3.12", failures={(step, "3.11"): BuildError("broken")})
    assert (results["3.11"].status, results["3.11"].message) == ("failed", "broken")
    assert results["3.12"].status == "built"


def test_a_failures_message_has_no_secret(run):
    results, _ = run("3.12", failures={("compile", "3.12"): BuildError("refused hunter2-hunter2")})
    assert results["3.12"].message.startswith("refused")
    assert "hunter2" not in results["3.12"].message


def test_a_finished_cell_is_only_delivered(run):
    _, steps = run("3.12", finished=["3.12"])
    assert [step for step, _ in steps] == ["withdraw", "deliver", "end"]


def test_a_cell_of_another_platform_is_skipped(run):
    results, steps = run("3.12", platform="aarch64")
    assert (results["3.12"].status, results["3.12"].exit_code, steps) == ("skipped", 0, [])


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError(errno.ENOSPC, "No space left on device", "a.o"), UnavailableError),
        (OSError(errno.EACCES, "Permission denied", "wheelhouse"), InputError),
        (OSError(errno.EIO, "Input/output error"), BuildError),
    ],
)
def test_an_error_of_the_system_has_the_exit_code_of_its_kind(run, error, kind):
    results, _ = run("3.12", failures={("compile", "3.12"): error})
    assert results["3.12"].exit_code == kind.exit_code
    assert error.strerror in results["3.12"].message
