"""Reading the settings of uv and pip, and choosing a URL's login."""

import os

import pytest
from servers import serve

from wheelforge.indexes import client
from wheelforge.indexes.settings import PYPI, read_index_settings
from wheelforge.support.errors import InputError, UnavailableError


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Return a function that writes a user's files, sets variables, and reads the settings."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "NETRC")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))

    def read(files=None, **variables):
        # These keys hide the machine's own pip.conf.
        base = {"user/pip/pip.conf": "[install]\nindex-url =\nextra-index-url =", "system/uv/uv.toml": ""}
        for name, text in (base | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8-sig")
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return read_index_settings()

    return read


def urls(settings):
    return [index.url.removeprefix("https://") for index in settings.indexes]


def test_lists_add_up_and_the_first_default_counts(configure):
    files = {
        "user/uv/uv.toml": "index-url = 'https://uv-default'\n[[index]]\nurl = 'https://user'",
        "system/uv/uv.toml": "index-url = 'https://no'\n[[index]]\nurl = 'https://system'",
        "user/pip/pip.conf": "[global]\nindex_url = https://no\nextra-index-url =\n  https://a\n  https://b",
    }
    assert urls(configure(files, UV_INDEX="mine=https://uv")) == [
        "uv",
        "user",
        "system",
        "a",
        "b",
        "uv-default",
    ]
    settings = configure(files, PIP_EXTRA_INDEX_URL="https://pip", PIP_INDEX_URL="https://pip-default")
    assert urls(settings) == ["uv", "pip", "user", "system", "pip-default"]


def test_an_empty_variable_counts_as_unset(configure):
    files = {"user/pip/pip.conf": "[install]\nindex-url = https://mine"}
    assert urls(configure(files, PIP_INDEX_URL="", UV_DEFAULT_INDEX=" "))[-1] == "mine"


def test_an_explicit_index_is_not_searched_but_has_its_login(configure):
    files = {"user/uv/uv.toml": "[[index]]\nname = 'x'\nurl = 'https://me:pw@x/whl'\nexplicit = true"}
    settings = configure(files, PIP_CONFIG_FILE=os.devnull)
    assert [index.url for index in settings.indexes] == [PYPI]
    assert settings.authenticated("https://x/whl/cu126") == "https://me:pw@x/whl/cu126"


@pytest.mark.parametrize(
    ("url", "login"),
    [
        ("https://host/projects/1/files/a.whl", "one:1@"),
        ("https://HOST:443/projects/2/files/a.whl", "token@"),
        ("https://host:8443/projects/1/a.whl", ""),
        ("http://host/projects/1/a.whl", ""),
        ("https://files.host/projects/1/a.whl", ""),
    ],
)
def test_a_login_is_for_its_own_server_and_the_nearest_path(configure, url, login):
    settings = configure(UV_INDEX="https://one:1@host/projects/1/simple https://token@host/projects/2/simple")
    assert settings.authenticated(url) == url.replace("//", f"//{login}")


@pytest.mark.parametrize(
    ("files", "variables", "said"),
    [
        ({}, {"PIP_INDEX_URL": "https://me:s3cret/x@host/simple"}, "percent-encoding"),
        ({}, {"UV_FIND_LINKS": "https://me:s3cret[@host/"}, "percent-encoding"),
        ({}, {"PIP_RETRIES": "many"}, "write a number"),
        ({}, {"UV_INDEX_STRATEGY": "best"}, "write first-index"),
        ({}, {"UV_CONFIG_FILE": "absent.toml"}, "not a file"),
        ({"user/pip/pip.conf": "index-url = https://me:s3cret@host"}, {}, "not a valid configuration file"),
        ({"user/uv/uv.toml": "index-url = https://me:s3cret@host"}, {}, r"uv\.toml: "),
        ({"user/uv/uv.toml": "[[index]]\nurl = 'https://x'\nignore-error-codes = 403"}, {}, "write a list"),
        ({"user/uv/uv.toml": "index = 'https://me:s3cret@host'"}, {}, "malformed index setting"),
    ],
)
def test_a_bad_setting_is_named_without_its_login(configure, files, variables, said):
    with pytest.raises(InputError, match=said) as raised:
        configure(files, **variables)
    assert "s3cret" not in str(raised.value)


def test_an_sdist_that_is_served_as_gzip_encoded_keeps_its_bytes(configure, tmp_path):
    with serve(tmp_path / "index") as server:
        (server.folder / "a-1.tar.gz").write_bytes(b"not to be decoded")
        server.headers = {"Content-Encoding": "gzip"}
        client.download(configure(), client.ListedFile(f"{server.url}/a-1.tar.gz"), tmp_path / "saved")
    assert (tmp_path / "saved").read_bytes() == b"not to be decoded"


def test_a_server_cannot_link_to_this_machines_files(configure, tmp_path):
    with serve(tmp_path / "index") as server:
        (server.folder / "a").mkdir()
        (server.folder / "a" / "index.html").write_text(f'<a href="{tmp_path.as_uri()}/a-1.tar.gz">a</a>')
        [offer] = client.offers(configure(UV_INDEX=server.url), "A")
    assert (offer.index.url, offer.files) == (server.url, [])


def test_a_403_means_no_such_name_only_on_pytorchs_index(configure, tmp_path, monkeypatch):
    with serve(tmp_path / "index") as server:
        server.faults[""] = [(403, {})] * 2
        settings = configure(UV_DEFAULT_INDEX=server.url)
        with pytest.raises(UnavailableError, match="HTTP 403"):
            client.offers(settings, "a")
        monkeypatch.setattr(client, "_PYTORCH_HOST", "127.0.0.1")
        assert client.offers(settings, "a") == [client.Offer([])]
