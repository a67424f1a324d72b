"""The layout of a virtual environment, for code that must not load uv."""

from pathlib import Path


def site_packages(venv: Path) -> Path:
    """Return the folder of a virtual environment's packages."""
    return next(venv.glob("lib/python*/site-packages"))
