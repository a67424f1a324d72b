"""`wheelforge cache`: show or prune the cache, or carry the compiler cache to another machine."""

import argparse
from dataclasses import asdict
from pathlib import Path

from wheelforge.build import cache
from wheelforge.build.runs import new_run
from wheelforge.cli import output
from wheelforge.compiler.cache import export_entries, import_entries
from wheelforge.report.document import Document, plain
from wheelforge.support.errors import InputError
from wheelforge.support.text import format_size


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
        output.print_json(cache.usage_json(limit, freed))
    else:
        output.print_document(cache.usage_document(limit, freed))
    return 0


def _export(arguments: argparse.Namespace) -> int:
    if len(arguments.files) != 1:
        raise InputError("name the one file to write: wheelforge cache export FILE")
    (path,) = arguments.files
    with new_run():  # Nothing is pruned during a run.
        exported = export_entries(path, everything=arguments.all)
    if exported.damaged:
        output.note(f"warning: left out as damaged: {_entries(exported.damaged)}")
    size = path.stat().st_size
    if arguments.json:
        output.print_json({"file": str(path), "size": size, **asdict(exported)})
    else:
        output.print_document(Document([plain(f"{path}: {_entries(exported.entries)}, {format_size(size)}")]))
    return 0


def _import(arguments: argparse.Namespace) -> int:
    """Import each file. One that is refused does not keep the others out."""
    if not arguments.files:
        raise InputError("name the files to read: wheelforge cache import FILE...")
    files = []
    lines = []
    exit_code = 0
    for path in arguments.files:
        with new_run() as scratch:
            try:
                imported = import_entries(path, scratch)
                files.append({"file": str(path), **asdict(imported), "error": None})
                lines.append(f"{path}: {_entries(imported.entries)}, {imported.added:,} new")
            except InputError as error:
                exit_code = error.exit_code
                files.append({"file": str(path), "entries": 0, "added": 0, "error": str(error)})
                output.note(str(error))
                output.annotate("warning", str(error))
    if arguments.json:
        output.print_json({"files": files})
    else:
        output.print_document(Document([plain(*lines)]))
    return exit_code


def _entries(number: int) -> str:
    return "1 entry" if number == 1 else f"{number:,} entries"
