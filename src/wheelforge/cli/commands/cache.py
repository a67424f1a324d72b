"""`wheelforge cache`: show or prune the cache, or carry the compiler cache to another machine."""

import argparse
from pathlib import Path

from wheelforge.build import cache, machine_view
from wheelforge.build.runs import new_run
from wheelforge.cli import output
from wheelforge.compiler.cache import Imported, export_entries, import_entries
from wheelforge.support.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=("show", "prune", "export", "import"),
        default="show",
        help="default: show",
    )
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="the file to export to, or the files to import"
    )
    parser.add_argument(
        "--max-size",
        metavar="SIZE",
        help="prune to this size, such as 5GiB or 0 (default: $WHEELFORGE_CACHE_LIMIT or 50 GiB)",
    )
    parser.add_argument(
        "--all",
        action="store_true",
        help="export the whole compiler cache, not only the last build's entries",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.all and arguments.action != "export":
        raise InputError("--all is an option of `cache export`")
    if arguments.action in ("show", "prune"):
        return _show_or_prune(arguments)
    if arguments.max_size is not None:
        raise InputError("--max-size is an option of `cache prune`")
    return _export(arguments) if arguments.action == "export" else _import(arguments)


def _show_or_prune(arguments: argparse.Namespace) -> int:
    if arguments.files:
        raise InputError(f"`cache {arguments.action}` takes no file")
    limit = 0 if arguments.max_size == "0" else cache.size_limit(arguments.max_size)
    freed = cache.prune(limit) if arguments.action == "prune" else None
    if arguments.json:
        output.print_json(machine_view.usage_json(cache.usage(), limit, freed))
    else:
        output.print_document(machine_view.usage_document(cache.usage(), limit, freed))
    return 0


def _export(arguments: argparse.Namespace) -> int:
    if len(arguments.files) != 1:
        raise InputError("name the one file to write: wheelforge cache export FILE")
    (path,) = arguments.files
    with new_run():  # Nothing is pruned during a run.
        exported = export_entries(path, everything=arguments.all)
    if exported.damaged:
        output.note(f"warning: left out as damaged: {machine_view.entries(exported.damaged)}")
    if arguments.json:
        output.print_json(machine_view.export_json(path, exported))
    else:
        output.print_document(machine_view.export_document(path, exported))
    return 0


def _import(arguments: argparse.Namespace) -> int:
    """Import each file. One that is refused does not keep the others out."""
    if not arguments.files:
        raise InputError("name the files to read: wheelforge cache import FILE...")
    results: list[tuple[Path, Imported | InputError]] = []
    exit_code = 0
    for path in arguments.files:
        with new_run() as scratch:
            try:
                results.append((path, import_entries(path, scratch)))
            except InputError as error:
                exit_code = error.exit_code
                results.append((path, error))
                output.note(str(error))
                output.annotate("warning", str(error))
    if arguments.json:
        output.print_json(machine_view.import_json(results))
    else:
        output.print_document(machine_view.import_document(results))
    return exit_code
