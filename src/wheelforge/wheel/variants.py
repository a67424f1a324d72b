"""Wheel variants (PEP 825): the label in a wheel's name, its variant.json, and the site's list of them."""

import json
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from wheelforge.support.errors import InputError
from wheelforge.support.versioned import NewerFormatError
from wheelforge.wheel.contents import contents_of, open_wheel, read_text_member
from wheelforge.wheel.name import WheelName, escape
from wheelforge.wheel.tree import find_dist_info

Properties = Mapping[str, Sequence[str]]
"""Values by feature, in NVIDIA's namespace: `{"sm_arch": ["80_real"]}`."""

_FILE = "variant.json"
_NAMESPACE = "nvidia"
_SCHEMA_VERSION = re.compile(r"/v([0-9]+(?:\.[0-9]+)*)\.json$")
_PROVIDER = {
    "requires": ["nvidia-variant-provider"],
    "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin",
}


def add_variant_file(tree: Path, label: str, properties: Properties) -> None:
    (find_dist_info(tree) / _FILE).write_text(_variants_json({label: properties}), encoding="utf-8")


def with_variant(wheel: Path, label: str | None) -> Path:
    """Return the wheel's path with this variant label, or with none."""
    return wheel.with_name(str(replace(WheelName.parse(wheel.name), variant=label)))


def installable_copy(wheel: Path, folder: Path) -> Path:
    """Copy a wheel without its variant label, so that any installer takes it on any machine."""
    return Path(shutil.copy(wheel, folder / with_variant(wheel, None).name))


def read_properties(wheel: Path) -> dict[str, list[str]] | None:
    """Read a variant's properties. Return None for a wheel that is no variant."""
    label = WheelName.parse(wheel.name).variant
    if label is None:
        return None
    from variantlib.errors import ValidationError  # Few commands meet a variant.
    from variantlib.variant_dist_info import VariantDistInfo

    with open_wheel(wheel) as archive:
        member = f"{contents_of(archive, wheel).dist_info}/{_FILE}"
        try:
            text = read_text_member(archive, member)
            _refuse_newer(text, f"{wheel}: {member}")
            described = VariantDistInfo(text, expected_label=label)
            return dict(described.variant_desc.to_dict()[_NAMESPACE])
        except (KeyError, ValueError, ValidationError) as error:
            raise InputError(f"{wheel}: {member} does not describe it ({error}). Build it again") from None


def _refuse_newer(text: bytes, place: str) -> None:
    """Refuse a document whose `$schema` names a newer format. variantlib does not look at that."""
    from variantlib.constants import VARIANT_INFO_SCHEMA_URL

    document = json.loads(text)
    stated = _SCHEMA_VERSION.search(str(document.get("$schema"))) if isinstance(document, dict) else None
    known = _SCHEMA_VERSION.search(VARIANT_INFO_SCHEMA_URL)
    if stated and known and Version(stated[1]) > Version(known[1]):
        raise NewerFormatError(place, stated[1])


def release_files(wheels: Iterable[tuple[WheelName, Properties]]) -> dict[str, str]:
    """Return the text of `NAME-VERSION-variants.json` for each release, by file name."""
    releases: dict[str, dict[str, Properties]] = {}
    for name, properties in wheels:
        variants = releases.setdefault(f"{escape(name.distribution)}-{name.version}-variants.json", {})
        if variants.setdefault(str(name.variant), properties) != properties:
            raise InputError(
                f"{name} has other properties than another wheel of the variant {name.variant}, and an index "
                "can hold only one set. Give its Pythons and platforms the same targets, or separate SM sets"
            )
    return {file: _variants_json(variants) for file, variants in releases.items()}


def _variants_json(variants: Mapping[str, Properties]) -> str:
    """Write the JSON that describes these variants. variantlib validates it, and adds its format version."""
    from variantlib.variants_json import VariantsJson

    described = {}
    for label, properties in variants.items():
        described[label] = {_NAMESPACE: {feature: list(values) for feature, values in properties.items()}}
    document: Any = {
        "default-priorities": {"namespace": [_NAMESPACE]},
        "providers": {_NAMESPACE: _PROVIDER},
        "variants": described,
    }
    return f"{VariantsJson(document).to_str()}\n"
