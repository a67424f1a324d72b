"""What wheelforge 0.1 made and said, from tests/compatibility/v0.1. Those files are never regenerated."""

import base64
import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import binary_samples

from wheelforge.matrix.load import load_plan
from wheelforge.plan.digest import settings_digest

FOLDER = Path(__file__).with_name("compatibility") / "v0.1"
WHEEL = "halves-1.0+cu130-py3-none-manylinux_2_28_x86_64.whl"


def recorded(name):
    return json.loads((FOLDER / name).read_bytes())


def copy_project(folder):
    return shutil.copytree(FOLDER / "project", folder, ignore=shutil.ignore_patterns("__pycache__"))


def restore_release(folder):
    """The project, with its split wheel and manifest in wheelhouse/ and its index in ../site."""
    copy_project(folder)
    wheel = folder / "wheelhouse" / WHEEL
    wheel.parent.mkdir()
    _write_wheel(wheel)

    # The libraries are stand-ins, so the wheel's hash and size differ.
    identity = {"sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(), "size": wheel.stat().st_size}
    manifest = recorded("manifest.json") | identity
    # 0.1 also hashed this matrix's `timeout` and `job-memory`, which makes such a wheel stale once.
    manifest["settings"] = settings_digest(load_plan(folder).cells[0])
    wheel.with_name(f"{WHEEL}.manifest.json").write_text(json.dumps(manifest))
    index = recorded("wheelforge-index.json")
    index["wheels"][0].update(identity)
    site = folder.with_name("site")
    site.mkdir()
    (site / "wheelforge-index.json").write_text(json.dumps(index))
    shutil.copy(wheel, site)
    return wheel


def _write_wheel(path):
    members = {name: text.encode() for name, text in recorded("wheel-text-files.json").items()}
    for sm in (80, 90):
        members[f"halves/libkernels.so.sm{sm}"] = _library(sm)

    (metadata,) = (name for name in members if name.endswith("/METADATA"))
    record = metadata.replace("METADATA", "RECORD")
    rows = []
    for name, data in members.items():
        checksum = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.append(f"{name},sha256={checksum},{len(data)}\n")
    members[record] = "".join([*rows, f"{record},,\n"]).encode()

    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in members.items():
            wheel.writestr(name, data)


def _library(sm):
    cubin = bytearray(binary_samples.cubin(["halve"], sm))
    cubin[20] = 130  # The ELF header's version names the toolkit: 13.0.
    code = binary_samples.fatbin(binary_samples.entry(bytes(cubin), sm=sm))
    return binary_samples.library(code)


def json_fields(value, path=""):
    """Each field's path, and its path with its type where it is not null."""
    fields = {path}
    if value is not None:
        kind = "number" if type(value) in (int, float) else type(value).__name__
        fields.add(f"{path}: {kind}")
    if isinstance(value, dict):
        for key, item in value.items():
            fields |= json_fields(item, f"{path}/{key}")
    if isinstance(value, list):
        for item in value:
            fields |= json_fields(item, f"{path}[]")
    return fields


def lost_fields(command, printed):
    """What 0.1 printed for this command and is absent now, or of another type. New fields are welcome."""
    return sorted(set(recorded("json-fields.json")[command]) - json_fields(json.loads(printed)))
