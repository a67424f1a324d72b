"""For `-v`: what the compiler cache did in a build."""

import collections
import logging

from wheelforge.build.job import Job
from wheelforge.support.redaction import redact

_log = logging.getLogger(__name__)


def log_decisions(job: Job, journal_start: int) -> None:
    """The journal does not say which call a step belongs to, so steps and calls are listed as they ended."""
    if not _log.isEnabledFor(logging.DEBUG):
        return
    journal = job.read_journal(journal_start)
    lines = list(journal.history)
    if job.use_cache:
        steps = collections.Counter(event for event, _ in journal.cache_uses)
        lines.append(f"{steps['reused']} reused, {steps['compiled']} compiled, {steps['damaged']} damaged")
    else:
        lines.append("not used, because of --no-cache")
    for line in lines:
        _log.debug("%s: compiler cache: %s", job.cell.id, redact(line, job.secrets.values()))
