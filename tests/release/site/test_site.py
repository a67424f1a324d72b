import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import uv
from release_wheels import serving, wheel_for

from wheelforge.cli import main
from wheelforge.matrix.load import plan_from
from wheelforge.release.site import site as writer

pytestmark = pytest.mark.toolchain

STATE = "wheelforge-index.json"
MATRIX = b"cuda: [12.9, 13.0]\npython: [3.11, 3.12]\nsm: [80, 90+ptx]\n"
ONE_CELL = b"cuda: 13.0\npython: 3.11\nsm: [80, 90+ptx]\n"


@pytest.fixture
def release(tmp_path):
    def make(version, folder=None, matrix=MATRIX, **options):
        out = tmp_path / (folder or version)
        for cell in plan_from(tmp_path / "matrix.yaml", matrix).cells:
            wheel_for(out, cell, version=version, **options)
        return out

    return make


def index(*words):
    return main(["index", *map(str, words)])


def listed(site):
    return {wheel["file"]: wheel for wheel in json.loads((site / STATE).read_bytes())["wheels"]}


def uv_install(requirement, address, target, *options):
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    command = [uv.find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "--python", sys.executable]
    command += ["--python-version", "3.11", "--target", target, "--index-url", address, requirement, *options]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_each_cuda_torch_and_sm_set_has_a_channel(release, capsys):
    matrix = b"cuda: 13.0\npython: 3.12\ntorch: [2.10, 2.11]\nsm: {default: [80, 90+ptx], hopper: [90]}\n"
    assert index(release("1.0", matrix=matrix), "--json") == 0
    assert list(json.loads(capsys.readouterr().out)["channels"]) == [
        "cu130-torch2.10",
        "cu130-torch2.10-hopper",
        "cu130-torch2.11",
        "cu130-torch2.11-hopper",
    ]


def test_links_carry_the_hashes_of_wheel_and_metadata(release):
    site = release("1.0", metadata="Requires-Python: >=3.11,<4\n")
    assert index(site) == 0
    wheel = site / "mylib-1.0+cu129-cp311-cp311-manylinux_2_28_x86_64.whl"
    metadata = zipfile.ZipFile(wheel).read("mylib-1.0+cu129.dist-info/METADATA")
    page = (site / "cu129/mylib/index.html").read_text()
    assert (
        f"../../{wheel.name.replace('+', '%2B')}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}"
        in page
    )
    assert f'data-core-metadata="sha256={hashlib.sha256(metadata).hexdigest()}"' in page
    assert 'data-requires-python="&gt;=3.11,&lt;4"' in page
    assert (site / f"{wheel.name}.metadata").read_bytes() == metadata
    assert "cu130" not in page


def test_a_new_release_keeps_the_earlier_ones(release, tmp_path):
    site = tmp_path / "site"
    assert index(release("1.0"), "-o", site) == index(release("1.1"), "-o", site) == 0
    asked = []
    with serving(site, asked) as address:
        for requirement, version in (("mylib", "1.1+cu130"), ("mylib==1.0", "1.0+cu130")):
            done = uv_install(requirement, f"{address}/cu130/", tmp_path / f"env{version}")
            assert done.returncode == 0, done.stderr
            assert version in (tmp_path / f"env{version}/mylib/__init__.py").read_text()
    assert any(path.endswith(".whl.metadata") for path in asked)


def test_lists_of_releases_at_other_addresses_join(release, tmp_path):
    with serving(tmp_path) as address:
        for version in ("1.0", "1.1"):
            site = tmp_path / f"site{version}"
            assert index(release(version), "-o", site, "--base-url", f"{address}/{version}/") == 0
            assert not list(site.rglob("*.whl*"))
        (site := tmp_path / "site").mkdir()
        assert index(site, "--keep", f"{address}/site1.0/{STATE}", tmp_path / "site1.1" / STATE) == 0
        assert len(listed(site)) == 8
        done = uv_install("mylib<1.1", f"{address}/site/cu129/", tmp_path / "env")
        assert done.returncode == 0, done.stderr
        assert index(release("1.2"), "--keep", f"{address}/gone/{STATE}") == 3
    assert not (tmp_path / "1.2" / STATE).exists()


def test_two_runs_at_once_with_caches_of_their_own_both_count(release, tmp_path, monkeypatch):
    site, folders = tmp_path / "site", [release("1.0"), release("1.1")]
    place = writer._place

    def slowly(*arguments):
        monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "the other run's cache"))
        if not started:
            started.append(pool.submit(writer.write_site, folders[1], site))
            time.sleep(1)
        place(*arguments)

    started = []
    monkeypatch.setattr(writer, "_place", slowly)
    with ThreadPoolExecutor() as pool:
        writer.write_site(folders[0], site)
        started[0].result()
    assert len(listed(site)) == 8


def backdate(site, upload_time):
    """With None, as version 0.1 wrote the list."""
    wheels = [{**wheel, "upload_time": upload_time} for wheel in listed(site).values()]
    (site / STATE).write_text(json.dumps({"version": 1, "wheels": wheels}))


def times(site):
    return {wheel.get("upload_time") for wheel in listed(site).values()}


@pytest.mark.parametrize("form", ["html", "json"])
def test_installers_leave_out_what_was_uploaded_later(release, tmp_path, monkeypatch, form):
    site = tmp_path / "site"
    assert index(release("1.0", matrix=ONE_CELL), "-o", site) == 0
    backdate(site, "2020-01-01T01:00:00+02:00")
    assert index(release("1.1", matrix=ONE_CELL), "-o", site) == 0
    if form == "json":  # As a server that negotiates would answer.
        (site / "cu130/mylib/index.json").replace(site / "cu130/mylib/index.html")
        types = {".html": "application/vnd.pypi.simple.v1+json"}
        monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "extensions_map", types)
    cutoff = "2020-01-01T00:00:00Z"
    with serving(site) as address:
        done = uv_install("mylib", f"{address}/cu130/", tmp_path / "env", "--exclude-newer", cutoff)
        assert "mylib==1.0+cu130" in done.stderr
        if form == "json":  # pip reads no times from HTML.
            pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir"]
            pip += ["download", "--python-version=3.11", "--no-deps", f"--uploaded-prior-to={cutoff}"]
            subprocess.run([*pip, "-i", f"{address}/cu130/", "mylib"], cwd=tmp_path, check=True)
            assert [wheel.name[:10] for wheel in tmp_path.glob("*.whl")] == ["mylib-1.0+"]


def test_a_wheel_keeps_the_time_at_which_it_was_first_listed(release, tmp_path):
    wheels = release("1.0", matrix=ONE_CELL)
    old, new, joined = tmp_path / "old", tmp_path / "new", tmp_path / "joined"
    start = datetime.now(UTC).replace(microsecond=0)
    for site in (old, new):
        assert index(wheels, "-o", site, "--base-url", "https://example.invalid/") == 0
    assert start <= datetime.fromisoformat(times(new).pop()) <= datetime.now(UTC)
    backdate(old, first := "2020-01-01T00:00:00Z")
    joined.mkdir()
    assert index(joined, "--keep", old / STATE, new / STATE) == index(wheels, "-o", old, "--force") == 0
    assert times(joined) == times(old) == {first}
    assert index(release("1.0", "other", ONE_CELL, metadata="Summary: other\n"), "-o", old, "--force") == 0
    assert first not in times(old)


def test_a_wheel_that_was_listed_without_a_time_gets_one_on_request(release):
    index(site := release("1.0", matrix=ONE_CELL))
    backdate(site, None)
    assert index(site) == 0
    assert "upload-time" not in (site / "cu130/mylib/index.html").read_text()
    assert index(site, "--force") == 0
    assert f'data-upload-time="{times(site).pop()}"' in (site / "cu130/mylib/index.html").read_text()


def test_writing_again_changes_nothing(release):
    site = release("1.0")
    index(site)
    before = {path: path.read_bytes() for path in site.rglob("*") if path.is_file()}
    assert index(site) == 0
    assert {path: path.read_bytes() for path in site.rglob("*") if path.is_file()} == before


def test_a_published_file_never_changes_unasked(release, tmp_path, capsys):
    site = tmp_path / "site"
    index(release("1.0"), "-o", site)
    before = {path: path.read_bytes() for path in site.glob("*.*")}
    rebuilt = release("1.0", "again", metadata="Summary: other\n")
    assert index(rebuilt, "-o", site) == 2
    assert "already listed with other content" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in site.glob("*.*")} == before
    assert index(rebuilt, "-o", site, "--force") == 0
    for name, wheel in listed(site).items():
        assert hashlib.sha256((rebuilt / name).read_bytes()).hexdigest() == wheel["sha256"]
        assert (site / name).read_bytes() == (rebuilt / name).read_bytes()


WHEEL = "mylib-1.0+cu130-cp311-cp311-manylinux_2_28_x86_64.whl"


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("name", ["cu130/mylib/index.html", "cu130/index.json", WHEEL, f"{WHEEL}.metadata"])
def test_a_file_of_the_users_is_replaced_only_on_request(release, tmp_path, capsys, name, has_index):
    site, wheels = tmp_path / "site", release("1.0", matrix=ONE_CELL)
    if has_index:
        assert index(release("0.9", matrix=ONE_CELL.replace(b"13.0", b"12.9")), "-o", site) == 0
    (site / name).parent.mkdir(parents=True, exist_ok=True)
    (site / name).write_text("my own")
    before = {path: path.read_bytes() for path in site.rglob("*.*")}
    assert index(wheels, "-o", site) == 2
    assert f"{site / name} would be lost" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in site.rglob("*.*")} == before
    assert index(wheels, "-o", site, "--force") == 0
    assert (site / name).read_bytes() != b"my own"


def test_a_copy_of_the_same_wheel_is_not_in_the_way(release, tmp_path):
    site, wheels = tmp_path / "site", release("1.0", matrix=ONE_CELL)
    site.mkdir()
    (site / WHEEL).write_bytes((wheels / WHEEL).read_bytes())
    assert index(wheels, "-o", site) == 0


def test_a_listed_wheel_that_is_gone_is_dropped_only_on_request(release, capsys):
    site = release("1.0")
    index(site)
    for path in site.glob("*+cu129*"):
        path.unlink()
    assert index(site) == 2
    assert "is listed but not there" in capsys.readouterr().err
    assert index(site, "--force") == 0
    assert not (site / "cu129/mylib/index.html").exists()
    assert len(listed(site)) == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda site: next(site.glob("*.whl")).write_bytes(b"x"), "SHA-256"),
        (lambda site: next(site.glob("*.manifest.json")).unlink(), "is not beside it"),
        (lambda site: (site / "index.html").write_text("my own page"), "would be lost"),
        (lambda site: (site / STATE).write_text("{"), "not an index's list"),
        (lambda site: (site / STATE).write_text('{"version": 2}'), "Upgrade wheelforge"),
        (lambda site: [path.unlink() for path in site.iterdir()], "holds no wheel"),
    ],
)
def test_bad_input_writes_nothing(release, capsys, damage, message):
    damage(site := release("1.0"))
    before = sorted(site.rglob("*"))
    assert index(site) == 2
    assert message in capsys.readouterr().err
    assert sorted(site.rglob("*")) == before


@pytest.mark.parametrize(
    "change",
    [
        {"sm_set": "../../up"},
        {"file": "..-1.0-py3-none-any.whl"},
        {"file": "<script>.whl"},
        {"url": "javascript:alert(1)"},
        {"url": "%2E%2E/secret"},
        {"upload_time": "0001-01-01T00:00:00+02:00"},
        {"url": "//elsewhere/x.whl"},
        {"gpus": {"99.99": {"verdict": "native", "driver": None}}},
    ],
)
def test_a_foreign_list_cannot_name_paths_or_scripts(release, tmp_path, change):
    index(first := release("1.0"), "--base-url", "https://example.invalid/1.0")
    wheel = {**next(iter(listed(first).values())), **change}
    (tmp_path / "list.json").write_text(json.dumps({"version": 1, "wheels": [wheel]}))
    assert index(release("1.1"), "--keep", tmp_path / "list.json") == 2


def test_an_address_with_a_login_is_refused_and_not_shown(release, capsys):
    assert index(release("1.0"), "--base-url", "https://me:hunter2@example.invalid/") == 2
    assert not re.search("hunter2", "".join(capsys.readouterr()))
