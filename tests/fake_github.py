"""As much of GitHub's release API as the real `gh` needs, on a Unix socket."""

import contextlib
import http.server
import json
import socketserver
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

from release_wheels import running

_API = "http://api.github.localhost/repos/owner/mylib/releases"


@contextlib.contextmanager
def fake_github(web, address):
    """Variables that send `gh` here. Assets land in the folder `web`, which is served at `address`."""
    releases = []

    def answer(method, path, query, body):
        if path == "/graphql":
            return {"data": {"repository": {"release": None}}}
        rest = path.removeprefix(urlsplit(_API).path).split("/")[1:]
        if not rest:
            return create(json.loads(body)) if method == "POST" else releases[::-1]
        if rest[0] == "tags":
            return next((one for one in releases if one["tag_name"] == rest[1] and not one["draft"]), None)
        release = releases[int(rest[0])]
        if rest[1:] == ["assets"]:
            return upload(release, query["name"][0], body)
        release.update(json.loads(body or "{}"))
        return release

    def create(release):
        url = f"{_API}/{len(releases)}"
        release.update(id=len(releases), url=url, upload_url=url + "/assets{?name,label}", assets=[])
        releases.append(release)
        return release

    def upload(release, name, body):
        folder = f"owner/mylib/releases/download/{release['tag_name']}"
        (web / folder).mkdir(parents=True, exist_ok=True)
        (web / folder / name).write_bytes(body)
        release["assets"].append(
            asset := {"name": name, "browser_download_url": f"{address}/{folder}/{quote(name)}"}
        )
        return asset

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            found = answer(self.command, url.path, parse_qs(url.query), body)
            self.send_response(404 if found is None else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(json.dumps({"message": "Not Found"} if found is None else found).encode())

        do_GET = do_HEAD = do_POST = do_PATCH = respond

        def log_message(self, *unused):
            pass

    with tempfile.TemporaryDirectory() as config:
        socket = f"{config}/socket"
        Path(config, "config.yml").write_text(f'version: "1"\nhttp_unix_socket: {socket}\n')
        with running(socketserver.ThreadingUnixStreamServer(socket, Handler)):
            yield {
                "GH_CONFIG_DIR": config,
                "GH_HOST": "github.localhost",
                "GH_NO_UPDATE_NOTIFIER": "1",
                "GH_TELEMETRY": "false",
                "DO_NOT_TRACK": "1",
                "GITHUB_SERVER_URL": address,
            }
