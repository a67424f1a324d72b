"""The local engine: cibuildwheel's steps, with no container."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelforge.build.engines.engine import Task, cibuildwheel_variables, log_unused_settings
from wheelforge.build.environment import (
    APPENDED_VARIABLES,
    build_environment,
    matrix_environment,
    write_overlay,
)
from wheelforge.build.job import Job, Toolchain
from wheelforge.build.recorder.tracing import Trace, read_trace, tracer_command
from wheelforge.build.runs import plain_scratch
from wheelforge.plan.cell import BuildSpec, Cell
from wheelforge.project.pyproject import Project, config_arguments, evaluate_environment, fill_argument
from wheelforge.support import process
from wheelforge.support.errors import BuildError, InputError
from wheelforge.support.plain_paths import is_plain
from wheelforge.support.shell import shell_command
from wheelforge.toolchain.cuda_home import ImageCompilers

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_NETWORK_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "pip_cert")


class LocalEngine:
    name = "local"

    def identity(self, cell: Cell, project: Project) -> str:
        unhonoured = {
            "the matrix's `image`": cell.image,
            "cibuildwheel's `before-all`": project.settings.before_all,
            f"cibuildwheel's `manylinux-{cell.platform}-image`": project.image,
            "cibuildwheel's `container-engine`": project.settings.container_arguments,
        }
        if refused := [name for name, value in unhonoured.items() if value]:
            raise InputError(
                f"the local engine cannot honour {' or '.join(refused)}, which needs a container: "
                "use --engine docker, or remove the setting"
            )
        return self.name

    def image_compilers(self, job: Job) -> ImageCompilers:
        raise InputError("`image-cuda` needs a container: use --engine docker")

    def build(self, job: Job, toolchain: Toolchain, venv: Path, spec: BuildSpec, output: Path) -> None:
        settings = job.project.settings
        log_unused_settings(job)
        with _scratch_folder(job) as name:
            scratch = Path(name)
            root, package = _copy_project(job, scratch)
            places = {"project": root, "package": package}
            tracer = tracer_command(job, toolchain, venv, root.resolve())
            env = _build_variables(job, toolchain, venv, scratch, matrix_environment(spec), tracer)
            if settings.before_build:
                command = shell_command(settings.before_build, **places)
                job.execute([*tracer, *command], env, root, "before-build", BuildError)
            arguments = [*settings.build_arguments, *config_arguments(spec)]
            flags = [fill_argument(argument, **places) for argument in arguments]
            build = ["python", "-m", "build", str(package), "--wheel", f"--outdir={scratch / 'built'}"]
            build += flags
            job.execute([*tracer, *build], env, root, "the build", BuildError)
            (wheel,) = (scratch / "built").glob("*.whl")
            if wheel.name.endswith("none-any.whl"):
                raise BuildError(f"the project built {wheel.name}, a pure Python wheel: it compiled nothing")
            output.mkdir()
            if job.share is not None:  # A wheel of placeholders is not worth repairing.
                shutil.move(wheel, output)
                return
            repair = settings.repair_command or "mv {wheel} {dest_dir}"
            command = shell_command(repair, wheel=wheel, dest_dir=output, **places)
            job.execute([*tracer, *command], env, root, "the repair", BuildError)

    def trace(self, job: Job) -> Trace:
        return read_trace(job.trace)

    def run(self, job: Job, toolchain: Toolchain, task: Task) -> None:
        with _scratch_folder(job) as name:
            scratch = Path(name)
            _, package = _copy_project(job, scratch)
            if task.building:
                env = _build_variables(job, toolchain, task.venv, scratch, task.env)
                cwd = package
            else:
                env = {**_base_variables(job, scratch), "PATH": f"{task.venv}/bin:{_SYSTEM_PATH}", **task.env}
                cwd = Path(env["HOME"])
            if task.interactive:
                task.hand_over(job, task.command(package), env, cwd)
            else:
                job.execute(task.command(package), env, cwd, task.what, task.failure)


def _scratch_folder(job: Job) -> tempfile.TemporaryDirectory[str]:
    parent = job.folder if is_plain(job.folder.resolve()) else plain_scratch(job.run)
    return tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)


def _copy_project(job: Job, scratch: Path) -> tuple[Path, Path]:
    """With the files' times, by which make and Cython tell what is out of date."""
    root = shutil.copytree(job.snapshot(), scratch / "project", symlinks=True)
    return root, root / job.source.subfolder


def _base_variables(job: Job, scratch: Path) -> dict[str, str]:
    env = {"HOME": str(scratch / "home"), "TMPDIR": str(scratch / "tmp")}
    for folder in env.values():
        Path(folder).mkdir()
    if job.cell.network:
        for name, value in os.environ.items():
            if name.lower() in _NETWORK_VARIABLES:
                env[name] = value
    return {**env, "LANG": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}


def _build_variables(
    job: Job,
    toolchain: Toolchain,
    venv: Path,
    scratch: Path,
    from_matrix: Mapping[str, str],
    tracer: Sequence[str] = (),
) -> dict[str, str]:
    write_overlay(scratch / "python", toolchain.python, venv)
    env = _base_variables(job, scratch)
    env |= build_environment(job, toolchain, venv, scratch / "python", scratch / "project")
    env["PATH"] += f":{_SYSTEM_PATH}"
    env |= cibuildwheel_variables(job)

    def substitute(command: list[str], environment: Mapping[str, str]) -> str:
        done = process.capture(
            [*tracer, *command], env=environment, cwd=scratch / "project", secrets=job.secrets.values()
        )
        if done.returncode:
            raise BuildError(f"`{command[0]}` in cibuildwheel's `environment` failed: {done.stderr.strip()}")
        return done.stdout

    visible = {name: value for name, value in from_matrix.items() if name not in APPENDED_VARIABLES}
    env = evaluate_environment(job.project.settings.environment, env | visible | job.secrets, substitute)
    for name, value in from_matrix.items():
        env[name] = f"{env.get(name, '')} {value}" if name in APPENDED_VARIABLES else value
    return env
