"""`wheelforge index`: write a static package index."""

import argparse
import json
from collections import Counter
from pathlib import Path

from wheelforge.release.site.pages import FRONT_PAGE
from wheelforge.release.site.site import write_index
from wheelforge.support.text import count, printable
from wheelforge.wheelhouse.released import STATE_FILE


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the wheels to add, with their manifests")
    parser.add_argument("-o", "--output", metavar="SITE", type=Path, help="the index's folder (default: DIR)")
    parser.add_argument(
        "--base-url", metavar="URL", help="where DIR's files will be served, if not beside the index"
    )
    parser.add_argument(
        "--keep",
        metavar="LIST",
        nargs="+",
        action="extend",
        default=[],
        help=f"also list the wheels of these {STATE_FILE} files, given as paths or URLs",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="replace wheels that differ and pages that are not its own, and unlist missing wheels",
    )


def run(arguments: argparse.Namespace) -> int:
    site = arguments.output or arguments.folder
    indexed = write_index(
        arguments.folder, site, base_url=arguments.base_url, keep=arguments.keep, force=arguments.force
    )
    channels = Counter(sorted(listing.channel for listing in indexed.listings))
    if arguments.json:
        print(json.dumps({"schema": 1, "site": str(site), "channels": channels, "added": indexed.added}))
        return 0
    total = count(len(indexed.listings), "wheel")
    print(printable(f"{site / FRONT_PAGE}: {total}, {len(indexed.added)} new"))
    width = max(map(len, channels)) + 3
    for channel, wheels in channels.items():
        print(f"  {channel + '/':<{width}}{count(wheels, 'wheel')}")
    return 0
