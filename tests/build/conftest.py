import pytest
from projects import tiny_project

from wheelforge.build.session import Observer, Options, open_session
from wheelforge.matrix.load import load_plan


@pytest.fixture(scope="module")
def bench(tmp_path_factory, tiny_lock):
    """An open build of two CUDA versions and two Pythons, whose compilers a test calls by hand."""
    project = tiny_project(tmp_path_factory.mktemp("bench"), tiny_lock)
    project.write("matrix.yaml", "cuda: [12.4, 13.0]\npython: [3.11, 3.12]\nsm: [80]\n")
    plan = load_plan(project.folder)
    quiet = Observer(lambda *unused: None, lambda text: None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHEELFORGE_CACHE", str(project.cache))
        with open_session(plan, Options(engine="local"), quiet) as session:
            yield session
