"""A file of a later format is refused and left as it is, even where its fields look familiar."""

import json
import zipfile
from pathlib import Path

import matrices
import pytest
from release_wheels import wheel_for

from wheelforge.check.baseline import Baseline
from wheelforge.compiler.profile import History, load_history, store_history
from wheelforge.release.site.state import parse_state
from wheelforge.support.errors import InputError
from wheelforge.support.versioned import NewerFormatError
from wheelforge.toolchain.lock import Lock
from wheelforge.wheel.variants import read_properties
from wheelforge.wheelhouse.folder import built_wheels_in
from wheelforge.wheelhouse.manifest import read_manifest
from wheelforge.wheelhouse.output import OutputFolder
from wheelforge.wheelhouse.record import read_record, write_record

V1 = Path(__file__).with_name("v1")


def as_version(version, name, folder):
    (folder / name).write_text(json.dumps({**json.loads((V1 / name).read_bytes()), "version": version}))
    return folder / name


@pytest.mark.parametrize("version", [2, 99, "2", 1.1])
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("manifest.json", read_manifest),
        ("record.json", read_record),
        ("record.json", lambda path: write_record(path, read_record(V1 / "record.json"))),
        ("matrix.lock", Lock),
        ("matrix.lock", lambda path: Lock(path, "refresh")),
        ("wheelforge-index.json", lambda path: parse_state(path.read_bytes(), "")),
    ],
)
def test_a_document(tmp_path, name, use, version):
    path = as_version(version, name, tmp_path)
    before = path.read_bytes()
    with pytest.raises(NewerFormatError):
        use(path)
    assert path.read_bytes() == before


def test_the_list_of_an_index_in_the_output_folder(tmp_path):
    wheel_for(tmp_path, matrices.cell(), code=b"not read")
    as_version(2, "wheelforge-index.json", tmp_path)
    with pytest.raises(NewerFormatError):
        OutputFolder(tmp_path).discard(built_wheels_in(tmp_path)[0])
    assert len(built_wheels_in(tmp_path)) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(("schema", "message"), [(99, "needs a newer wheelforge"), ("next", "not a report")])
def test_a_baseline(tmp_path, encoding, schema, message):
    (tmp_path / "baseline.json").write_text(json.dumps({"schema": schema, "files": []}), encoding)
    with pytest.raises(InputError, match=message):
        Baseline(tmp_path / "baseline.json")


def test_a_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path))
    plan = matrices.plan(matrices.matrix())
    store_history(plan, plan.cells[0], History())
    (stored,) = tmp_path.glob("profiles/*")
    stored.write_text('{"version": 2, "files": {}}')
    with pytest.raises(NewerFormatError):
        load_history(plan, plan.cells[0])


def test_a_variants_properties(tmp_path):
    path = tmp_path / "basic-1.0-cp312-cp312-manylinux_2_28_x86_64-cu126.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        text = (V1 / "variant.json").read_text().replace("/v0.2.0.json", "/v9.0.0.json")
        wheel.writestr("basic-1.0.dist-info/variant.json", text)
        wheel.writestr("basic-1.0.dist-info/METADATA", "Name: basic\nVersion: 1.0\n")
        wheel.writestr("basic-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    with pytest.raises(NewerFormatError):
        read_properties(path)
