"""Real builds with `--locked`."""

import json

import pytest
from projects import MATRIX, member, tiny_project
from servers import serve, write_wheel

pytestmark = pytest.mark.toolchain
TOKEN = "glpat-s3cret0123456789"


def test_a_locked_build_with_a_token_and_an_edited_path_requirement(tmp_path):
    project = tiny_project(tmp_path)
    helper = write_wheel(tmp_path / "helper", "helper", "1", files={"helper.py": "WORD = 'old'"})
    project.write(
        "matrix.yaml", MATRIX + f'pass-env: [TOKEN]\nbuild-requires: ["helper @ {helper.as_uri()}"]\n'
    )
    with serve(tmp_path / "server") as server:
        server.token = project.env["TOKEN"] = TOKEN
        url = server.wheel("private", "1", files={"private.py": ""})
        project.setup(
            top=f"options['setup_requires'] = ['private @ {url}?private_token=' + os.environ['TOKEN']]",
            before="import helper, private; open('build/word', 'w').write(helper.WORD)\n"
            "import shutil; shutil.copy('build/word', self.build_lib + '/tiny')",
        )
        project.run("lock", "--engine", "local").passed()
        lock = (project.folder / "matrix.lock").read_text()
        assert (TOKEN in lock, "private_token=***" in lock, "/sccache" in lock) == (False, True, True)
        project.build("--locked").passed()
        project.run("verify", "wheelhouse").passed()

        write_wheel(tmp_path / "helper", "helper", "1", files={"helper.py": "WORD = 'new'"})
        assert "stale" in project.run("verify", "wheelhouse").out
        assert project.build("--locked").passed().cell["status"] == "built"
    assert member(project.wheels[0], "tiny/word") == b"new"


def test_an_old_lock_builds_as_it_is_and_gets_its_extras_without_the_flag(tmp_path):
    project = tiny_project(tmp_path)
    path = project.folder / "matrix.lock"
    project.run("lock", "--engine", "local").passed()
    lock = json.loads(path.read_bytes())
    (extras,) = [key for key in lock["conda"] if "/extras-" in key]
    del lock["conda"][extras]
    path.write_text(json.dumps(lock))

    project.build("--locked").passed()
    project.run("verify", "wheelhouse").passed()
    assert json.loads(path.read_bytes()) == lock

    assert project.build().passed().cell["status"] == "built"
    assert json.loads(path.read_bytes())["conda"][extras]["pins"]
