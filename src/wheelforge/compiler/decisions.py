"""For `-v`: what the compiler cache did in a build."""

import collections
import logging

from wheelforge.build.workspace import Workspace
from wheelforge.support.redaction import redact

_log = logging.getLogger(__name__)


def log_decisions(workspace: Workspace, journal_start: int) -> None:
    """The journal does not say which call a step belongs to, so steps and calls are listed as they ended."""
    if not _log.isEnabledFor(logging.DEBUG):
        return
    journal = workspace.read_journal(journal_start)
    lines = list(journal.history)
    if workspace.use_cache:
        steps = collections.Counter(event for event, _ in journal.cache_uses)
        lines.append(f"{steps['reused']} reused, {steps['compiled']} compiled, {steps['damaged']} damaged")
    else:
        lines.append("not used, because of --no-cache")
    for line in lines:
        _log.debug("%s: compiler cache: %s", workspace.cell.id, redact(line, workspace.secrets.values()))
