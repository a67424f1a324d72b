"""The options that several commands take."""

import argparse
import os
from pathlib import Path

from wheelforge.support.errors import InputError

_ENGINES = ("auto", "docker", "local")


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """Add --json and --verbose, with no default: that would overwrite what came before the command."""
    parser.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="print the result as JSON"
    )
    add_verbose_option(parser)


def add_verbose_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        default=argparse.SUPPRESS,
        help="show the commands that are run and the cache's decisions, on standard error",
    )


def add_matrix_file_option(parser: argparse.ArgumentParser, *, takes_farm: bool = False) -> None:
    what = "the matrix file, or a folder of matrices" if takes_farm else "the matrix file"
    parser.add_argument(
        "-m",
        "--matrix",
        type=Path,
        metavar="PATH" if takes_farm else "FILE",
        help=f"{what} (default: matrix.yaml or matrix.yml in the current folder)",
    )


def add_matrix_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that name the matrix file, and choose the cells to work on."""
    add_matrix_file_option(parser, takes_farm=True)
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="only cells whose id matches, in a farm also NAME/GLOB; may be repeated",
    )
    parser.add_argument(
        "--shard",
        metavar="K/N",
        help="only the Kth of N even shards; cells that share device code stay together",
    )


def add_engine_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=_ENGINES,
        help="where to build (default: $WHEELFORGE_ENGINE, else auto, which uses Docker if it is running)",
    )


def chosen_engine(arguments: argparse.Namespace) -> str:
    """Return the engine that --engine names, or else the environment."""
    engine: str = arguments.engine or os.environ.get("WHEELFORGE_ENGINE") or "auto"
    if engine not in _ENGINES:
        raise InputError(f"WHEELFORGE_ENGINE is {engine!r}: it must be one of {', '.join(_ENGINES)}")
    return engine
