"""The release workflow that `wheelforge ci init` writes, put together from the files in templates/."""

import json
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Literal

from wheelforge.platform import Platform
from wheelforge.release.workflow.jobs import RUNNERS, most_groups
from wheelforge.support.errors import InputError

SOURCE_VARIABLE = "WHEELFORGE_SOURCE"

_LABEL = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Workflow:
    """What a generated workflow depends on."""

    matrix: str
    """The matrix file or the farm's folder, relative to the repository."""
    source: str | None = None
    """What pip installs wheelforge from; None for the repository variable."""
    publish: Literal["github", "pypi"] = "github"
    branch: str = "main"
    locked: bool = False
    runners: Mapping[Platform, str] = field(default_factory=dict)
    """Labels by platform, where GitHub's own runners are not wanted."""
    gpu_runner: tuple[str, ...] = ()
    gpu_cells: str = "*"
    is_farm: bool = False
    has_bundles: bool = False
    has_arm_bundles: bool = False
    uses_lfs: bool = False
    """Only then does the checkout ask for large files: that fails on a runner without git-lfs."""
    parts: int | None = None
    """How many jobs compile each group of cells, before the one that builds it."""


class _Template(string.Template):
    delimiter = "%"  # Both the shell and GitHub's expressions use the dollar.


def render_workflow(workflow: Workflow) -> str:
    """Return the text of the workflow file."""
    tested = bool(workflow.gpu_runner)
    gathered = "merge-arm" if workflow.has_arm_bundles else "build"
    before_verify = "gpu-test" if tested else gathered
    runner_options = ""
    for platform, label in workflow.runners.items():
        runner_options += f" --runner {platform}={_checked_label(label)}"
    gpu_labels = []
    for label in workflow.gpu_runner:
        gpu_labels.append(_yaml_string(_checked_label(label)))
    values = {
        "matrix": _yaml_string(workflow.matrix),
        "source": _yaml_string(workflow.source) if workflow.source else f"${{{{ vars.{SOURCE_VARIABLE} }}}}",
        "branch": _yaml_string(workflow.branch),
        "lfs": "\n          lfs: true" if workflow.uses_lfs else "",
        "publish": workflow.publish,
        "locked": " --locked" if workflow.locked else "",
        "runners": runner_options,
        "gpu_runner": ", ".join(gpu_labels),
        "gpu_cells": f"\n  GPU_CELLS: {_yaml_string(workflow.gpu_cells)}" if tested else "",
        # A record names the hash of what was tested, so the gate must get those very bundles.
        "tested": "*.whl*" if workflow.has_bundles else "*.test.json",
        "import_cache": _template("import-cache"),
        "before_verify": before_verify,
        "if_planned": _condition(workflow, "plan"),
        "if_built": _condition(workflow, "build"),
        "gathered": gathered,
        "if_gathered": _condition(workflow, gathered),
        "arm_runner": _yaml_string({**RUNNERS, **workflow.runners}[Platform.AARCH64]),
        "if_ready_to_verify": _condition(workflow, before_verify),
        "if_verified": _condition(workflow, "verify", "github.ref_type == 'tag'"),
        "if_released": _condition(workflow, "release"),
        "require_test": ' --require-test "$GPU_CELLS"' if tested else "",
    }
    jobs = ["plan", "compile", "build", "merge-arm", "gpu-test", "verify", workflow.publish]
    if not workflow.parts:
        jobs.remove("compile")
    if not workflow.has_arm_bundles:
        jobs.remove("merge-arm")
    if not tested:
        jobs.remove("gpu-test")
    template = _Template("".join(map(_template, jobs)))
    return template.substitute(values | _farm_values(workflow) | _parts_values(workflow.parts))


def _condition(workflow: Workflow, needed: str, *conditions: str) -> str:
    """Return a job's `if` line. With parts, it asks only about the needed job, not all before it."""
    if workflow.parts:
        conditions = (f"needs.{needed}.result == 'success'", *conditions, "!cancelled()")
    return f"    if: {' && '.join(conditions)}\n" if conditions else ""


def _parts_values(parts: int | None) -> dict[str, str]:
    """Return the template's values for compiling in parts."""
    if not parts:
        return {"max_jobs": "", "before_build": "plan", "download_parts": ""}
    return {
        "parts": str(parts),
        "part_numbers": ", ".join(map(str, range(1, parts + 1))),
        "max_jobs": f" --max-jobs {most_groups(parts)}",
        "before_build": "[plan, compile]",
        "download_parts": _template("download-parts"),
    }


def _farm_values(workflow: Workflow) -> dict[str, str]:
    """Return the template's values that differ for a farm.

    One tag cannot name the versions of many projects, so a farm's are compared with earlier releases.
    """
    if workflow.is_farm:
        return {"keep_going": " --keep-going", "tag": "", "earlier_releases": _template("earlier-releases")}
    return {"keep_going": "", "tag": '--tag "$TAG" ', "earlier_releases": ""}


def _template(name: str) -> str:
    return (resources.files("wheelforge.release.workflow") / "templates" / f"{name}.yml").read_text("utf-8")


def render_runner_labels(workflow: Workflow) -> str:
    """Return actionlint's configuration, without which it takes the GPU runner's labels for typos."""
    return f"self-hosted-runner:\n  labels: [{', '.join(map(_yaml_string, workflow.gpu_runner))}]\n"


def _yaml_string(text: str) -> str:
    if "${{" in text or not text.isprintable():
        raise InputError(f"{text!r} cannot stand in a workflow: it holds '${{{{' or a control character")
    return json.dumps(text, ensure_ascii=False)


def _checked_label(text: str) -> str:
    if not _LABEL.fullmatch(text):
        raise InputError(f"{text!r} is not a runner's label: use letters, digits, '.', '_' and '-'")
    return text
