import functools
import os
import shutil
import signal
from pathlib import Path

import pytest
from offline import Guard
from projects import tiny_project
from servers import serve

CORPUS = Path(__file__).with_name("corpus_wheels")


@functools.cache
def docker_answers():
    import docker

    try:
        return shutil.which("docker") is not None and docker.from_env(timeout=10).ping()
    except docker.errors.DockerException:
        return False


def pytest_configure(config):
    config.pluginmanager.register(Guard())
    # Under nohup or `&` these are ignored, and children would inherit that. A handler is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *unused: None)


def missing(reason):
    """A user's machine may lack a tool; CI must not pass without it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and not docker_answers():
        missing("no Docker engine answers")
    if item.get_closest_marker("browser") and not shutil.which("chromium"):
        missing("chromium is not installed")


@pytest.fixture
def git_lfs():
    if not shutil.which("git-lfs"):
        missing("git-lfs is not installed")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="session")
def tiny_lock(tmp_path_factory):
    project = tiny_project(tmp_path_factory.mktemp("lock"))
    project.write("matrix.yaml", "cuda: 13.0\npython: [3.11, 3.12]\nsm: [80]\n")
    project.run("lock", "--engine", "local").passed()
    return project.folder / "matrix.lock"


@pytest.fixture
def tiny(tmp_path, tiny_lock):
    return tiny_project(tmp_path, tiny_lock)


@pytest.fixture(scope="module")
def bench(tmp_path_factory, tiny_lock):
    """An open build of two CUDA versions and two Pythons, whose compilers a test calls by hand."""
    from wheelforge.build.session import Observer, Options, open_session  # Slow to import.
    from wheelforge.matrix.load import load_plan

    project = tiny_project(tmp_path_factory.mktemp("bench"), tiny_lock)
    project.write("matrix.yaml", "cuda: [12.4, 13.0]\npython: [3.11, 3.12]\nsm: [80]\n")
    plan = load_plan(project.folder)
    quiet = Observer(lambda *unused: None, lambda text: None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHEELFORGE_CACHE", str(project.cache))
        with open_session(plan, Options(engine="local"), quiet) as session:
            yield session


@pytest.fixture
def usual_index(tmp_path, monkeypatch):
    """An empty index in PyPI's place, and no other."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    with serve(tmp_path / "usual") as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
        yield server
