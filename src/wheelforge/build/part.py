"""One part of one cell.

No build system tells which files it is going to compile. So a survey runs the project's build with a
placeholder for each CUDA file. The files are dealt out, and the build runs again to compile this part's.
"""

import shutil
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from wheelforge.build.pipeline import CellBuild, CellResult, PartResult
from wheelforge.build.provenance import swallowed_failures
from wheelforge.build.session import Session
from wheelforge.build.workspace import OutOfMemoryError
from wheelforge.check.cells import has_tags
from wheelforge.compiler.journal import Journal
from wheelforge.compiler.launcher.settings import PROJECT
from wheelforge.compiler.parts import Part, share_of
from wheelforge.plan.cell import BuildSpec
from wheelforge.support.errors import BuildError
from wheelforge.support.text import count
from wheelforge.wheel.name import WheelName

_MOST_SURVEYS = 8


@dataclass(frozen=True)
class _Pass:
    """One run of the project's build."""

    journal: Journal
    left_out: set[str]
    """The names of the files that got placeholders."""
    error: BuildError | None


class PartBuild(CellBuild):
    """It makes no wheel, and leaves the output folder alone."""

    def __init__(self, session: Session, result: CellResult, part: Part) -> None:
        super().__init__(session, result)
        self._part = part
        self._wheel_name: WheelName | None = None
        """What the project called the wheel of placeholders."""

    def find(self) -> None:
        """A finished wheel on this machine is of no use to the one that runs the last build."""
        self.provision.pin()

    def withdraw_outdated(self) -> None:
        pass

    def withdraw_others(self) -> None:
        pass

    def compile_share(self) -> None:
        self.start_clock()
        total = PartResult(self._part)
        for spec in self.workspace.cell.build_specs:
            self._compile_variant(spec, total)
        self.result.status = "compiled"
        self.result.part = total
        self.result.message = f"part {self._part}: {len(total.compiled)} of {count(total.files, 'CUDA file')}"
        if total.in_every_part:
            self.result.message += f", and {len(total.in_every_part)} that every part needs"

    def serves(self, other: CellBuild) -> bool:
        """Whether the last build compiles nothing for the other cell, as with an abi3 wheel."""
        if self._wheel_name is None or other.freshness.settings != self.freshness.settings:
            return False
        return has_tags(self._wheel_name, other.workspace.cell)

    def _compile_variant(self, spec: BuildSpec, total: PartResult) -> None:
        survey, needed = self._survey(spec)
        files = survey.journal.cuda_files
        cell = self.workspace.cell
        # Cells that can use each other's device code deal alike.
        seed = f"{self.workspace.project.name} {cell.cuda_version} {cell.torch}"
        share = share_of(self._part, [files[name] for name in survey.left_out], seed)
        last = survey
        if share:
            last = self._run(
                spec, needed | share, f"compiling {len(share)} of {count(len(files), 'CUDA file')}"
            )
        compiled = share & last.journal.share_compiled
        if last.error:
            if compiled != share and not last.journal.placeholders_loaded:
                raise last.error
            self.session.observer.note(
                f"{cell.id}: the project's build ended early, as it may with placeholders for the files of "
                f"other parts. Any file that it did not reach is left to the last build. Log: "
                f"{self.workspace.log}"
            )
        total.files += len(files)
        total.compiled += sorted(files[name].path for name in compiled)
        total.in_every_part += sorted(files[name].path for name in needed & files.keys())

    def _survey(self, spec: BuildSpec) -> tuple[_Pass, set[str]]:
        """The last survey, and the names of the files without which the build does not take its usual way."""
        needed: set[str] = set()
        survey = self._run(spec, needed, "listing the CUDA files")
        for _ in range(_MOST_SURVEYS - 1):
            if not (more := self._needed_by_build(survey)):
                break
            needed |= more
            survey = self._run(spec, needed, "listing the CUDA files, with those that the build itself needs")
        return survey, needed

    def _needed_by_build(self, survey: _Pass) -> set[str]:
        journal = survey.journal
        needed = set(journal.placeholders_run)
        # The build may load its main library, as for type stubs. That one has to be divided all the same.
        if len(journal.placeholders_loaded) < self._part.count:
            needed |= journal.placeholders_loaded
        # An object that nothing links is a probe, which a placeholder may have given the wrong answer.
        unlinked = survey.left_out - journal.placeholders_linked
        if len(unlinked) < self._part.count:
            needed |= unlinked
        elif not survey.error:
            own = {
                str(Path(PROJECT, self.workspace.source.prefix, name)) for name in self.workspace.source.files
            }
            needed |= {name for name in unlinked if journal.cuda_files[name].source not in own}
        return needed & survey.left_out

    def _run(self, spec: BuildSpec, share: Set[str], phase: str) -> _Pass:
        """Raises a failure that the placeholders cannot have caused."""
        workspace = self.workspace
        output = workspace.folder / "placeholders"
        error = None
        workspace.share = sorted(share)
        try:
            self.run_engine(spec, output, phase)
        except OutOfMemoryError:
            raise
        except BuildError as failure:
            workspace.check_time()
            error = failure
        finally:
            workspace.share = None
            for wheel in output.glob("*.whl"):
                self._wheel_name = WheelName.parse(wheel.name)
            shutil.rmtree(output, ignore_errors=True)
        journal = workspace.read_journal(self.journal_start)
        left_out = journal.cuda_files.keys() - share
        if error and (not left_out or swallowed_failures(journal, workspace.source, workspace.cell.may_fail)):
            raise error
        self.refuse_swallowed_failures()
        return _Pass(journal, left_out, error)
