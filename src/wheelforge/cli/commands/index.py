"""`wheelforge index`: write a static package index."""

import argparse
from pathlib import Path

from wheelforge.cli import output
from wheelforge.release.site.pages import FRONT_PAGE
from wheelforge.release.site.site import write_site
from wheelforge.release.view import site_document, site_json
from wheelforge.wheelhouse.folder import STATE_FILE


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
    written = write_site(
        arguments.folder, site, base_url=arguments.base_url, keep=arguments.keep, force=arguments.force
    )
    if arguments.json:
        output.print_json(site_json(site, written), indent=None)
    else:
        output.print_document(site_document(site / FRONT_PAGE, written))
    return 0
