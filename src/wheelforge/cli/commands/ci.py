"""`wheelforge ci`: write a GitHub workflow, or print its job matrix."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from wheelforge.cli import actions
from wheelforge.cli.common import add_common_options
from wheelforge.cli.farm import selected_farm
from wheelforge.cli.options import add_matrix_file_option, add_matrix_options
from wheelforge.plan.cell import Plan
from wheelforge.plan.farm import Farm
from wheelforge.plan.farm_select import select_in_farm
from wheelforge.project.sources.lfs import uses_lfs
from wheelforge.release.workflow.generate import (
    SOURCE_VARIABLE,
    Workflow,
    render_runner_labels,
    render_workflow,
)
from wheelforge.release.workflow.jobs import MAX_JOBS, RUNNERS, Job, most_groups, plan_jobs
from wheelforge.release.workflow.source import checked_source, own_source
from wheelforge.report import markdown
from wheelforge.report.farm import failures_line
from wheelforge.report.farm_plan import farm_text
from wheelforge.support.errors import InputError
from wheelforge.support.text import count, printable
from wheelforge.toolchain.lock import lock_path

_SET_UP = {
    "github": "In the repository's settings, set Pages to deploy from GitHub Actions, and let tags v* "
    "deploy to the environment github-pages.",
    "pypi": "On PyPI, add this workflow and the environment pypi as each package's trusted publisher.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _configure_matrix(commands.add_parser("matrix", help="print the JSON for a job's strategy.matrix"))
    _configure_init(commands.add_parser("init", help="write a workflow that builds, verifies and publishes"))


def _configure_matrix(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(ci_command=_matrix)
    add_common_options(parser)
    add_matrix_options(parser)
    parser.add_argument("--max-jobs", metavar="N", type=int, default=MAX_JOBS, help="at most this many jobs")
    parser.add_argument(
        "--keep-going", action="store_true", help="exit with 0 although a matrix of the farm is broken"
    )
    _add_runner_option(parser)


def _configure_init(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(ci_command=_init, only=[], shard=None)
    add_common_options(parser)
    add_matrix_file_option(parser, takes_farm=True)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: .github/workflows/wheels.yml"
    )
    parser.add_argument(
        "--from",
        dest="source",
        metavar="SOURCE",
        help="where runners install wheelforge from: a git or wheel URL, or a path in the repository",
    )
    parser.add_argument("--publish", choices=("github", "pypi"), default="github", help="default: github")
    parser.add_argument("--branch", default="main", help="the default branch, whose builds warm the cache")
    parser.add_argument("--gpu-runner", metavar="LABELS", help="test on the runner with these labels (a,b)")
    parser.add_argument("--gpu-cells", metavar="GLOB", help="the cells that it must test (default: all)")
    parser.add_argument(
        "--parts", metavar="N", type=int, help="compile each group of cells in N jobs, before one builds it"
    )
    parser.add_argument("--force", action="store_true", help="replace a workflow that differs")
    _add_runner_option(parser)


def _add_runner_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runner",
        metavar="PLATFORM=LABEL",
        action="append",
        default=[],
        help="build a platform's cells on this runner",
    )


def run(arguments: argparse.Namespace) -> int:
    exit_code: int = arguments.ci_command(arguments)
    return exit_code


def _matrix(arguments: argparse.Namespace) -> int:
    farm = selected_farm(arguments)
    if not farm.cells:
        raise InputError("no cell is selected, and GitHub refuses an empty matrix")
    jobs = plan_jobs(farm.cells, {**RUNNERS, **_runners(arguments.runner)}, arguments.max_jobs)
    # No `schema` field, even with --json: GitHub would take it for a dimension of the matrix.
    matrix = json.dumps({"include": list(map(_job_json, jobs))})
    print(matrix)
    if actions.in_actions():
        pythons = dict.fromkeys(chosen.cell.python for chosen in farm.cells)
        actions.write_outputs({"matrix": matrix, "pythons": "\n".join(pythons)})
        actions.write_summary(markdown.fenced(farm_text(farm)))
    return 0 if arguments.keep_going else farm.exit_code


def _job_json(job: Job) -> dict[str, str]:
    return {name: value for name, value in asdict(job).items() if value is not None}


def _init(arguments: argparse.Namespace) -> int:
    farm = selected_farm(arguments)
    if not farm.plans:
        raise InputError(f"there is no sound matrix to write a workflow for; {failures_line(farm)}")
    root = _repository_root(farm)
    _validate_options(arguments, farm)
    workflow = _workflow(arguments, farm, root)
    workflow_path = arguments.output or root / ".github/workflows/wheels.yml"
    files = {workflow_path: render_workflow(workflow)}
    if workflow.gpu_runner and not any((root / ".github").glob("actionlint.y*ml")):
        files[root / ".github/actionlint.yaml"] = render_runner_labels(workflow)
    for path, text in files.items():
        _write(path, text, force=arguments.force)
    steps = list(_next_steps(workflow, farm))
    if arguments.json:
        print(json.dumps({"schema": 1, "files": list(map(str, files)), "next": steps}, indent=2))
        return farm.exit_code
    for path in files:
        print(printable(f"wrote {path}"))
    for step in steps:
        print(printable(f"- {step}"))
    return farm.exit_code


def _repository_root(farm: Farm) -> Path:
    matrix = farm.plans[0].path.resolve()
    root = Path.cwd()
    for folder in matrix.parents:
        if (folder / ".git").exists():
            root = folder
            break
    for plan in farm.plans:
        for path in _files_read(plan):
            if not path.is_relative_to(root):
                raise InputError(f"{path} is outside the repository {root}, where no runner would find it")
    return root


def _files_read(plan: Plan) -> list[Path]:
    return [path.resolve() for path in (plan.path, plan.project, *plan.bases, *plan.source.patches)]


def _workflow(arguments: argparse.Namespace, farm: Farm, root: Path) -> Workflow:
    path = farm.folder or farm.plans[0].path
    gpu_labels = [] if arguments.gpu_runner is None else arguments.gpu_runner.split(",")
    return Workflow(
        matrix=path.resolve().relative_to(root).as_posix(),
        source=own_source() if arguments.source is None else checked_source(arguments.source, root),
        publish=arguments.publish,
        branch=arguments.branch,
        locked=all(lock_path(plan.path).exists() for plan in farm.plans),
        runners=_runners(arguments.runner),
        gpu_runner=tuple(map(str.strip, gpu_labels)),
        gpu_cells=arguments.gpu_cells or "*",
        is_farm=farm.folder is not None,
        has_bundles=any(chosen.cell.bundle for chosen in farm.cells),
        has_arm_bundles=any(each.cell.bundle and each.platform == "aarch64" for each in farm.cells),
        uses_lfs=uses_lfs(root),
        parts=arguments.parts,
    )


def _write(path: Path, text: str, *, force: bool) -> None:
    # Read as text, so that a checkout with CRLF counts as unchanged.
    if path.exists() and path.read_text("utf-8", "replace") != text and not force:
        raise InputError(f"{path} exists and differs. Pass --force to replace it, or name another with -o")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def _validate_options(arguments: argparse.Namespace, farm: Farm) -> None:
    """Refuse what would otherwise fail only after hours of building."""
    for plan in farm.plans:
        if arguments.publish == "pypi":
            _refuse_labels(plan)
    if arguments.parts is not None:
        most = MAX_JOBS // len({cell.platform for cell in farm.cells}) - 1
        if not 1 <= arguments.parts <= most:
            raise InputError(f"--parts must be from 1 to {most}, since GitHub allows {MAX_JOBS} jobs")
    if arguments.gpu_runner is None:
        if arguments.gpu_cells:
            raise InputError("--gpu-cells has no effect without --gpu-runner")
        return
    cells = select_in_farm(farm, [arguments.gpu_cells or "*"]).cells
    for chosen in cells:
        if not chosen.cell.test:
            raise InputError(
                f"{chosen.id} has no `test` in {chosen.plan.path}. Write one, or narrow --gpu-cells"
            )
    if len({cell.platform for cell in cells}) > 1:
        raise InputError("one runner cannot test both platforms. Choose its cells with --gpu-cells")


def _refuse_labels(plan: Plan) -> None:
    way_out = f"Write `label: name` in {plan.path}, or `bundle` every axis that the label names"
    for cell in plan.cells:
        label = cell.release_label
        if label.local:
            raise InputError(f"PyPI takes no version such as 1.0+{label.local}. {way_out}")
        if label.variant:
            raise InputError(f"PyPI takes no wheel variants. {way_out}")


def _next_steps(workflow: Workflow, farm: Farm) -> Iterator[str]:
    if workflow.source is None:
        yield (
            f"wheelforge is not on PyPI. Set the repository variable {SOURCE_VARIABLE} to its git URL "
            "or a wheel of it, or run this again with --from."
        )
    if not workflow.locked:
        yield "Run `wheelforge lock`, commit the lock and run this again, so that all jobs use the same pins."
    if workflow.parts and len(plan_jobs(farm.cells)) > most_groups(workflow.parts):
        yield (
            f"To stay within GitHub's {MAX_JOBS} jobs, the cells are joined into "
            f"{count(most_groups(workflow.parts), 'group')}. With fewer parts, each group is smaller."
        )
    passed_variables: set[str] = set()
    for chosen in farm.cells:
        passed_variables.update(chosen.cell.pass_env)
    if passed_variables:
        steps = "compile and build steps" if workflow.parts else "build step"
        yield f"Give the {steps} what the matrix passes on: {', '.join(sorted(passed_variables))}."
    yield _SET_UP[workflow.publish]
    yield "Commit the workflow. Pushing a tag such as v1.0.0 then makes a release."


def _runners(assignments: Sequence[str]) -> dict[str, str]:
    runners = {}
    for assignment in assignments:
        platform, _, label = assignment.partition("=")
        if platform not in RUNNERS or not label:
            raise InputError(f"--runner takes PLATFORM=LABEL, where PLATFORM is {' or '.join(RUNNERS)}")
        runners[platform] = label
    return runners
