"""The names and versions of the loader's files, which the loader and the check must agree on."""

from __future__ import annotations

import json
import zlib

PACKAGE_PREFIX = "_wheelforge_"
LOADER_FILES = ("__init__.py", "builds.py", "choice.py", "driver.py", "formats.py", "groups.py", "machine.py")
MAP_FILE = "split.json"
MAP_VERSION = 1
BUNDLE_FILE = "bundle.json"
BUNDLE_VERSION = 1
# The entry point by which PyInstaller finds a distribution's hooks.
HOOK_GROUP = "pyinstaller40"
HOOK_NAME = "hook-dirs"


def checksum(bundle_map: dict[str, object]) -> int:
    """Shows damage that leaves the map valid JSON."""
    content = {key: value for key, value in bundle_map.items() if key != "checksum"}
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
