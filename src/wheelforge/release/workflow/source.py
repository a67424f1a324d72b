"""Where a workflow installs wheelforge from. Never PyPI: the name there is another project's."""

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from packaging.direct_url import DirectUrl, DirectUrlValidationError

from wheelforge.support.errors import InputError
from wheelforge.support.redaction import redact

_REMOTE = re.compile(r"(git\+)?https://\S+|git\+ssh://\S+")


def checked_source(text: str, repository: Path) -> str:
    """What the user named, as pip must be given it in the root of a checkout."""
    if _REMOTE.fullmatch(text):
        if _holds_credentials(text):
            raise InputError(f"--from {redact(text)}: a workflow is public, so the URL must hold no login")
        return text
    path = Path(text).resolve()
    if not text or not path.exists():
        raise InputError(
            f"--from {redact(text)}: name a git+https:// URL, the https:// URL of a wheel, or a "
            "wheel or folder in this repository. wheelforge is not on PyPI, where its name is another's"
        )
    if not path.is_relative_to(repository):
        raise InputError(f"--from {text}: a runner sees only this repository. Copy it into {repository}")
    return f"./{path.relative_to(repository).as_posix()}"


def own_source() -> str | None:
    """The URL that this copy was installed from, if a runner could use it too."""
    recorded = metadata.distribution("wheelforge-cuda").read_text("direct_url.json")
    try:
        origin = DirectUrl.from_dict(json.loads(recorded or "{}"))
    except DirectUrlValidationError:
        return None
    url = origin.url
    if origin.vcs_info:
        url = f"{origin.vcs_info.vcs}+{url}@{origin.vcs_info.commit_id}"
    if origin.subdirectory:
        url += f"#subdirectory={origin.subdirectory}"
    if not _REMOTE.fullmatch(url) or _holds_credentials(url):
        return None
    return url


def _holds_credentials(url: str) -> bool:
    login, at, _ = urlsplit(url).netloc.rpartition("@")
    return bool(at) and login != "git"
