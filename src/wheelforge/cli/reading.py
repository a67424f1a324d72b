"""What `inspect` and `check` share: their inputs, readers and output formats."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from wheelforge.check.contents import Reader
from wheelforge.cli import output
from wheelforge.cuda import Toolkit
from wheelforge.indexes.wanted import WantedWheels
from wheelforge.report import markdown
from wheelforge.report.document import Document
from wheelforge.support.errors import InputError, UnavailableError


def add_reading_options(parser: argparse.ArgumentParser, *, needs_files: bool = True) -> None:
    """Add the files to read, the reader and the report's format."""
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
    """Add the options that say which wheel a requirement stands for."""
    parser.add_argument(
        "--platform",
        metavar="NAME",
        help="a requirement means its wheel for Linux on x86_64 or aarch64, or for win_amd64 "
        "(default: this machine)",
    )
    parser.add_argument(
        "--python-version",
        metavar="X.Y",
        help="a requirement means its wheel for this Python (default: the one that runs wheelforge)",
    )


def wanted_wheels(arguments: argparse.Namespace) -> WantedWheels:
    return WantedWheels.parse(arguments.platform, arguments.python_version)


def chosen_format(arguments: argparse.Namespace) -> str:
    """Return the format that --format or --json asks for, and refuse two that differ."""
    if not arguments.json:
        return arguments.format or "text"
    if arguments.format not in (None, "json"):
        raise InputError(f"--json and --format {arguments.format} exclude each other")
    return "json"


def find_cuobjdump(cuda: Toolkit | None) -> Path:
    if sys.platform == "win32":
        raise UnavailableError("--reader cuobjdump and --reader both need Linux. Leave --reader out")
    from wheelforge.toolchain import cuobjdump  # The default reader does without it.

    return cuobjdump.find_cuobjdump(cuda)


def print_report(arguments: argparse.Namespace, view: Callable[..., Document]) -> None:
    """Print a view's document as text, Markdown or HTML. The view takes `everything` and `interactive`."""
    output_format = chosen_format(arguments)
    document = view(everything=arguments.unfold, interactive=output_format == "html")
    if output_format == "html":
        from wheelforge.report import html  # Slow to import.

        output.print_utf8(html.render(document, f"wheelforge {arguments.command}"))
    elif output_format == "markdown":
        output.print_utf8(markdown.render(document))
    else:
        output.print_document(document)
