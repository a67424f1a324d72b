"""Masking the values of `pass-env` in a cell's result, from which every report of a build is made."""

from collections.abc import Collection
from dataclasses import replace

from wheelforge.build.pipeline import CellResult, Profile
from wheelforge.support.redaction import redact


def mask_result(result: CellResult, secrets: Collection[str]) -> None:
    """Mask each text that can quote the build: its messages, and the paths that it used."""
    result.message = redact(result.message, secrets)
    result.stale = result.stale and redact(result.stale, secrets)
    if result.check is not None:
        findings = [replace(each, message=redact(each.message, secrets)) for each in result.check.findings]
        result.check = replace(result.check, findings=tuple(findings))
    if result.profile:
        steps = [replace(step, file=redact(step.file, secrets)) for step in result.profile.steps]
        result.profile = Profile(steps, [redact(advice, secrets) for advice in result.profile.advice])
