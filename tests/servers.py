"""A package index and a conda mirror on this machine, with tiny packages."""

import base64
import contextlib
import functools
import hashlib
import http.server
import io
import json
import tarfile
import threading
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

SILENCE = "silence"


@dataclass
class Server:
    folder: Path
    url: str = ""
    login: str | None = None
    """`user:password`, if it asks for one."""
    token: str | None = None
    """What `?private_token=` must be."""
    faults: dict = field(default_factory=dict)
    """For a part of a path, what its next requests get: SILENCE, or a status and headers."""
    delay: float = 0
    """The seconds before each answer."""
    sends_dates: bool = True
    """Many mirrors send no header by which a client could tell that its copy still holds."""
    headers: dict = field(default_factory=dict)
    """Added to each answer."""
    asked: list = field(default_factory=list)
    """Each request's path and time."""
    logins: set = field(default_factory=set)
    """The Authorization header of each request; None for one without."""
    closing: threading.Event = field(default_factory=threading.Event)

    def wheel(self, name, version, requires=(), files=None):
        """Add a wheel to the index, and return its URL."""
        path = write_wheel(self.folder / name, name, version, requires, files)
        links = [
            f'<a href="{file.name}#sha256={sha256(file)}">{file.name}</a>'
            for file in path.parent.glob("*.whl")
        ]
        (path.parent / "index.html").write_text("\n".join(links))
        return f"{self.url}/{name}/{path.name}"

    def conda_package(self, name):
        """Make the folder a channel that holds this one package."""
        record = {"name": name, "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
        listing = {"paths_version": 1, "paths": [{"_path": "file", "path_type": "hardlink"}]}
        files = {"info/index.json": json.dumps(record), "info/paths.json": json.dumps(listing), "file": name}
        for subdir in ("noarch", "linux-64", "linux-aarch64"):
            (self.folder / subdir).mkdir()
            (self.folder / subdir / "repodata.json").write_text('{"packages": {}}')
        path = self.folder / "noarch" / f"{name}-1-0.tar.bz2"
        with tarfile.open(path, "w:bz2") as archive:
            for member, text in files.items():
                header = tarfile.TarInfo(member)
                header.size = len(text)
                archive.addfile(header, io.BytesIO(text.encode()))
        packages = {path.name: {**record, "depends": [], "sha256": sha256(path)}}
        (self.folder / "noarch" / "repodata.json").write_text(json.dumps({"packages": packages}))

    def downloads(self):
        return {path.split("/")[1] for path, _ in self.asked if path.endswith(".whl")}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def write_wheel(folder, name, version, requires=(), files=None):
    stem = f"{name.replace('-', '_')}-{version}"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [f"Requires-Dist: {requirement}" for requirement in requires]
    members = {
        **(files or {}),
        f"{stem}.dist-info/METADATA": "\n".join(headers) + "\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{stem}.dist-info/RECORD"
    members[record] = "".join(f"{member},,\n" for member in [*members, record])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in members.items():
            archive.writestr(member, text)
    return path


class _Handler(http.server.SimpleHTTPRequestHandler):
    def __init__(self, state, *arguments):
        self.state = state
        super().__init__(*arguments, directory=state.folder)

    def send_head(self):
        state = self.state
        path, _, query = self.path.partition("?")
        state.asked.append((path, time.monotonic()))
        state.logins.add(self.headers["Authorization"])
        time.sleep(state.delay)
        for part, faults in state.faults.items():
            if part in path and faults:
                return self.fail(faults.pop(0))
        if (
            state.login
            and self.headers["Authorization"] != f"Basic {base64.b64encode(state.login.encode()).decode()}"
        ):
            return self.fail((401, {"WWW-Authenticate": 'Basic realm="index"'}))
        if state.token and query != f"private_token={state.token}":
            return self.fail((403, {}))
        return super().send_head()

    def send_header(self, name, value):
        if name != "Last-Modified" or self.state.sends_dates:
            super().send_header(name, value)

    def end_headers(self):
        for name, value in self.state.headers.items():
            self.send_header(name, value)
        super().end_headers()

    def fail(self, fault):
        if fault == SILENCE:
            self.state.closing.wait(120)
            return
        status, headers = fault
        self.send_response(status)
        for name, value in {**headers, "Content-Length": "0"}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *unused):
        pass


@contextlib.contextmanager
def serve(folder, tls=None):
    """`tls` is an SSLContext, for HTTPS."""
    folder.mkdir(parents=True)
    state = Server(folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, state)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        state.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield state
        finally:
            state.closing.set()
            server.shutdown()
