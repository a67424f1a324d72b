import pytest
from projects import tiny_project


@pytest.fixture(scope="session")
def tiny_lock(tmp_path_factory):
    project = tiny_project(tmp_path_factory.mktemp("lock"))
    project.write("matrix.yaml", "cuda: 13.0\npython: [3.11, 3.12]\nsm: [80]\n")
    project.run("lock", "--engine", "local").passed()
    return project.folder / "matrix.lock"


@pytest.fixture
def tiny(tmp_path, tiny_lock):
    return tiny_project(tmp_path, tiny_lock)
