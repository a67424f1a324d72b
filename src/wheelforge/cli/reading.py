"""What `inspect` and `check` share: their inputs, readers and output formats."""

import argparse
import io
import os
import sys
from pathlib import Path
from typing import get_args

from wheelforge.check.contents import Reader
from wheelforge.cuda import Toolkit
from wheelforge.indexes.wanted import WantedWheels
from wheelforge.support.errors import InputError


def add_reading_options(parser: argparse.ArgumentParser, *, needs_files: bool = True) -> None:
    files = parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a wheel, library, archive, cubin, fatbin, PTX file or folder, or a requirement: NAME==1.0",
    )
    files.required = needs_files
    parser.add_argument(
        "--reader",
        choices=get_args(Reader),
        default="native",
        help="how to read device code: natively (the default), with NVIDIA's cuobjdump, or both, compared",
    )
    parser.add_argument(
        "--format",
        choices=("text", "json", "markdown", "html"),
        help="what to print (default: text); html is one self-contained page with a map of all kernels",
    )
    parser.add_argument("--unfold", action="store_true", help="fold nothing: show each library and finding")
    add_wheel_options(parser)


def add_wheel_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--platform",
        metavar="CPU",
        help="a requirement means its Linux wheel for this CPU: x86_64 or aarch64 (default: this machine)",
    )
    parser.add_argument(
        "--python-version",
        metavar="X.Y",
        help="a requirement means its wheel for this Python (default: the one that runs wheelforge)",
    )


def wanted_wheels(arguments: argparse.Namespace) -> WantedWheels:
    return WantedWheels.parse(arguments.platform, arguments.python_version)


def chosen_format(arguments: argparse.Namespace) -> str:
    if not arguments.json:
        return arguments.format or "text"
    if arguments.format not in (None, "json"):
        raise InputError(f"--json and --format {arguments.format} exclude each other")
    return "json"


def find_cuobjdump(cuda: Toolkit | None) -> Path:
    from wheelforge.toolchain import cuobjdump  # The default reader does without it.

    return cuobjdump.find_cuobjdump(cuda)


def use_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def print_report(text: str) -> None:
    """As UTF-8 whatever the locale, which on Windows would otherwise refuse some of a report's characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    print(text)
