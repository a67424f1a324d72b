"""Where wheelforge keeps what it can fetch or make again."""

import os
from pathlib import Path

import platformdirs

UV_CACHE_TAG = "CACHEDIR.TAG"
UV_CACHE_ELSEWHERE = "wheelforge-wheels"


def cache_folder() -> Path:
    chosen = os.environ.get("WHEELFORGE_CACHE")
    if chosen:
        return Path(chosen).expanduser().resolve()
    return platformdirs.user_cache_path("wheelforge")


def uv_cache_folder() -> Path:
    """uv's part of the cache: `wheels`, unless that is a folder of the user's own.

    uv marks its folder so that git and backups pass over all that is in it.
    """
    usual = cache_folder() / "wheels"
    names = {path.name for path in usual.iterdir()} if usual.is_dir() else set()
    is_ours = UV_CACHE_TAG in names or names <= {"downloading.lock"}
    return usual if is_ours else cache_folder() / UV_CACHE_ELSEWHERE
