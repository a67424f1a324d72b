"""When a finished wheel is reused, with plain values in place of a session."""

import logging
from types import SimpleNamespace

import pytest
from matrices import plan

from wheelforge.build.freshness import Freshness
from wheelforge.plan.digest import settings_digest
from wheelforge.support.digest import file_digest
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.manifest import Manifest
from wheelforge.wheelhouse.output import OutputFolder, finished_folder
from wheelforge.wheelhouse.ownership import Owner
from wheelforge.wheelhouse.staleness import changes_since

MATRIX = "cuda: 13.0\npython: [3.11, 3.12]\nsm: [80]\n"


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    notes = []
    return SimpleNamespace(
        plan=plan(MATRIX),
        folder=tmp_path,
        output=OutputFolder(tmp_path / "wheelhouse"),
        owner=Owner.of(plan(MATRIX), tmp_path, tmp_path / "wheelhouse"),
        earlier=[],
        source=SimpleNamespace(digest="source", order_digest="order"),
        lock=SimpleNamespace(digest=lambda cell: "pins"),
        context="context",
        changed_host_files=lambda manifest: [],
        observer=SimpleNamespace(note=notes.append),
        notes=notes,
    )


def freshness(session, number=0):
    return Freshness(session, session.plan.cells[number], session.context)


def is_outdated(session, built):
    return bool(
        changes_since(built.manifest, session.plan, session.plan.cells[:1], freshness(session).inputs)
    )


def build(session, tags="cp311-cp311", folder=None, **fields):
    """Publish a wheel of the first cell, from the session's present inputs."""
    cell, now = session.plan.cells[0], freshness(session)
    wheel = session.folder / f"tiny-1.0-{tags}-manylinux_2_28_{cell.platform}.whl"
    wheel.write_text("a wheel")
    manifest = Manifest(
        wheel=wheel.name,
        sha256=file_digest(wheel),
        size=7,
        cells={cell.id: now.key()},
        cuda="13.0",
        torch=None,
        platform=cell.platform,
        sm_set=cell.sm_set,
        targets=["sm_80"],
        source=session.source.digest,
        settings=settings_digest(cell),
        lock="pins",
        context=now.context,
        engine="local",
        toolchain={},
        kernels={},
        **fields,
    )
    output = OutputFolder(folder) if folder else session.output
    built = output.publish(session.owner.sign(BuiltWheel(wheel, manifest)), now.is_current)
    session.earlier = [built.manifest]
    return built


def test_an_unchanged_cell_is_reused_and_the_log_says_so(session, caplog):
    caplog.set_level(logging.DEBUG, "wheelforge.build.freshness")
    assert freshness(session).why_stale() == "not built yet"
    built = build(session)
    assert freshness(session).find() == built
    assert freshness(session).was_tested(built)
    assert not is_outdated(session, built)
    assert f"reusing {built.wheel}: its inputs are unchanged" in caplog.text


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("source", SimpleNamespace(digest="edited", order_digest="touched"), "the source"),
        ("source", SimpleNamespace(digest="source", order_digest="touched"), "the order of the files' times"),
        ("lock", SimpleNamespace(digest=lambda cell: "other pins"), "the lock"),
        ("context", "other", "the commit, engine, passed variables or wheelforge"),
        ("changed_host_files", lambda manifest: ["/a.h"], "/a.h"),
        (
            "changed_host_files",
            lambda manifest: ["/a.h", "/b.h"],
            "/a.h (and 1 more of this machine's files)",
        ),
    ],
)
def test_each_input_makes_the_wheel_stale_and_is_named(session, name, value, reason):
    built = build(session, file_order="order")
    setattr(session, name, value)
    assert freshness(session).find() is None
    assert is_outdated(session, built)
    assert freshness(session).why_stale() == f"{reason} changed"


def test_settings_count_only_if_they_shape_the_wheel(session):
    built = build(session)
    session.plan = plan(MATRIX + "timeout: 90m\njob-memory: 8 GiB\n")
    assert freshness(session).find() == built
    session.plan = plan(MATRIX + "env: {A: b}\n")
    assert freshness(session).find() is None
    assert freshness(session).why_stale() == "the matrix's settings changed"


def test_a_touch_keeps_the_wheel_of_a_project_that_compares_no_times(session):
    built = build(session)
    session.source.order_digest = "touched"
    assert freshness(session).find() == built


def test_a_wheel_is_neither_used_nor_withdrawn_while_its_pins_are_unknown(session):
    built = build(session)
    session.lock.digest = lambda cell: None
    assert freshness(session).find() is None
    assert not is_outdated(session, built)


def test_a_damaged_wheel_gives_way_to_the_caches_copy(session):
    cached = build(session, folder=finished_folder(freshness(session).key()))
    damaged = build(session).wheel
    damaged.write_text("cut")
    assert freshness(session).find() == cached
    assert session.notes == [f"{damaged} is missing or damaged, so it is not used"]


def test_the_wheel_of_a_former_matrix_serves_only_if_the_cache_has_none(session):
    left = session.output.publish(build(session).with_fields(matrix="former"), lambda manifest: False)
    assert freshness(session).find() == left
    cached = build(session, folder=finished_folder(freshness(session).key()))
    assert freshness(session).find() == cached


@pytest.mark.parametrize(("tags", "serves"), [("cp311-abi3", True), ("cp311-cp311", False)])
def test_only_an_abi3_wheel_serves_another_python_and_it_is_still_to_be_tested(session, tags, serves):
    built = build(session, tags)
    assert freshness(session, 1).serves(built) == serves
    assert not freshness(session, 1).was_tested(built)


def test_a_wheel_with_unrecorded_inputs_serves_only_the_run_that_compiled_it(session):
    built = build(session, unrecorded="the build used the network")
    assert freshness(session).find() is None
    assert freshness(session).why_stale() == "the build used the network"
    assert freshness(session).find(compiled={built.manifest.sha256}) == built
