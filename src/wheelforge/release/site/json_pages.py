"""An index's pages as JSON (PEP 691), with sizes, versions and upload times (PEP 700)."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote

from wheelforge.release.site.state import Listing


def channel_page(projects: Iterable[str]) -> str:
    return _page({"projects": [{"name": project} for project in projects]})


def project_page(project: str, listings: Sequence[Listing], other_files: Mapping[str, str]) -> str:
    """`other_files` is the text, by name, of files that lie beside the page."""
    files = list(map(_wheel, listings))
    for name, text in other_files.items():
        data = text.encode()
        hashes = {"sha256": hashlib.sha256(data).hexdigest()}
        files.append({"filename": name, "url": quote(name), "hashes": hashes, "size": len(data)})
    versions = dict.fromkeys(str(listing.name.version) for listing in listings)
    return _page({"name": project, "versions": list(versions), "files": files})


def _wheel(listing: Listing) -> dict[str, object]:
    fields = {
        "filename": listing.file,
        "url": listing.link,
        "hashes": {"sha256": listing.sha256},
        "size": listing.size,
        "core-metadata": {"sha256": listing.metadata_sha256},
        "requires-python": listing.requires_python,
        "upload-time": listing.upload_time_text,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _page(fields: Mapping[str, object]) -> str:
    return json.dumps({"meta": {"api-version": "1.1"}, **fields}, indent=1) + "\n"
