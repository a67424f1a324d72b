"""The hash of what the matrix says of a cell. Manifests store it: a change makes users' wheels stale."""

import dataclasses
from collections.abc import Mapping

from wheelforge.plan.cell import Cell
from wheelforge.support.digest import digest


def settings_digest(cell: Cell) -> str:
    """Hash the settings that shape a cell's wheel, or that the wheel has been tested against.

    Python is left out, since one abi3 wheel serves several. So are the limits on time and memory.
    """
    settings = {
        "cuda": cell.cuda,
        "torch": cell.torch,
        "torch-index": cell.torch_index,
        "platform": cell.platform,
        "builds": cell.build_specs,
        "modules": cell.modules,
        "check": cell.policy,
        # Until it is merged, a bundled cell's wheel is the same as one with a local label.
        "label": "local" if cell.bundle else cell.label,
        "libraries": cell.libraries,
        "packages": cell.packages,
        "image": cell.image,
        "image-cuda": cell.image_cuda,
        "network": cell.network,
        "pass-env": cell.pass_env,
        "build-requires": cell.build_requires,
        "build-overrides": cell.build_overrides,
        "force-targets": cell.force_targets,
        "prebuilt": cell.prebuilt,
        "may-fail": cell.may_fail,
        "imports": "all" if cell.imports is None else cell.imports,
        "test": cell.test,
        "test-requires": cell.test_requires,
    }
    # Only what is set counts, so that a new matrix key leaves stored manifests valid.
    return digest({key: _values(value) for key, value in settings.items() if value})


def _values(value: object) -> object:
    """Turn a value into JSON data. A dataclass becomes a list, so that its fields can be renamed."""
    if dataclasses.is_dataclass(value):
        return [_values(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return {str(key): _values(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_values(item) for item in value]
    return value
