"""`wheelforge cache`: show or prune the cache, or carry the compiler cache to another machine."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from wheelforge.build import cache
from wheelforge.cli import actions
from wheelforge.compiler.storage.transfer import export_entries, import_entries
from wheelforge.support.errors import InputError
from wheelforge.support.folders import cache_folder
from wheelforge.support.text import format_size, printable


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
    freed = cache.prune(limit) if arguments.action == "prune" else 0
    parts = cache.usage()
    if arguments.json:
        result = {"schema": 1, "folder": str(cache_folder()), "limit": limit, "freed": freed, "parts": parts}
        print(json.dumps(result, indent=2))
        return 0
    print(printable(str(cache_folder())))
    totals = {"total": sum(parts.values()), "limit": limit}
    if arguments.action == "prune":
        totals["freed"] = freed
    for name, size in (parts | totals).items():
        print(f"  {name:<14}{format_size(size):>10}")
    return 0


def _export(arguments: argparse.Namespace) -> int:
    if len(arguments.files) != 1:
        raise InputError("name the one file to write: wheelforge cache export FILE")
    (path,) = arguments.files
    exported = export_entries(path, everything=arguments.all)
    size = path.stat().st_size
    if exported.damaged:
        print(f"warning: left out as damaged: {_entries(exported.damaged)}", file=sys.stderr)
    if arguments.json:
        print(json.dumps({"schema": 1, "file": str(path), "size": size, **asdict(exported)}, indent=2))
    else:
        print(printable(f"{path}: {_entries(exported.entries)}, {format_size(size)}"))
    return 0


def _import(arguments: argparse.Namespace) -> int:
    """A file that is refused does not keep the others out."""
    if not arguments.files:
        raise InputError("name the files to read: wheelforge cache import FILE...")
    results = []
    exit_code = 0
    for path in arguments.files:
        try:
            imported = import_entries(path)
        except InputError as error:
            exit_code = error.exit_code
            results.append({"file": str(path), "entries": 0, "added": 0, "error": str(error)})
            print(printable(str(error)), file=sys.stderr)
            actions.annotate("warning", str(error))
            continue
        results.append({"file": str(path), **asdict(imported), "error": None})
        if not arguments.json:
            print(printable(f"{path}: {_entries(imported.entries)}, {imported.added:,} new"))
    if arguments.json:
        print(json.dumps({"schema": 1, "files": results}, indent=2))
    return exit_code


def _entries(number: int) -> str:
    return "1 entry" if number == 1 else f"{number:,} entries"
