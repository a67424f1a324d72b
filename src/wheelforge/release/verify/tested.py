"""The release gate's use of GPU test records."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from wheelforge.cuda import Gpu
from wheelforge.release.verify.result import Problem, Verification
from wheelforge.support.errors import InputError
from wheelforge.wheelhouse.folder import files_under
from wheelforge.wheelhouse.record import SUFFIX, Record, read_record


def records_by_cell(folder: Path, verification: Verification) -> dict[str, list[Record]]:
    """Read the records of exactly these wheels and test commands, by cell.

    An unreadable record is an error, since it might be of a failed test.
    """
    served = defaultdict(list)
    for chosen in verification.farm.cells:
        if wheel := verification.served.get(chosen.id):
            served[chosen.cell.id, wheel.valid_manifest().sha256, chosen.cell.test].append(chosen.id)
    found = defaultdict(list)
    for path in files_under(folder, SUFFIX):
        record = read_record(path)
        for cell_id in served.get((record.cell, record.sha256, record.test), ()):
            found[cell_id].append(record)
    return dict(found)


def record_problems(
    verification: Verification,
    records: Mapping[str, Sequence[Record]],
    required_cells: Collection[str],
    required_gpus: Collection[Gpu],
) -> Iterator[Problem]:
    """Report failed tests, and those that are required but have no record.

    `required_cells` need a test on any GPU, and every cell needs one on each required GPU that it promises.
    A cell of a bundle also needs one if its merged wheel has had no other test.
    """
    promised = {}
    for chosen in verification.farm.cells:
        promised[chosen.id] = {promise.gpu for promise in chosen.cell.gpus}
    unpromised = set(required_gpus).difference(*promised.values())
    if unpromised and not verification.farm.failed:
        raise InputError(
            f"--require-gpu {min(unpromised)}: no cell promises that GPU, so none would be held to it"
        )
    for chosen in verification.farm.cells:
        cell_id = chosen.id
        wheel = verification.served.get(cell_id)
        if wheel is None:
            continue
        cell_records = records.get(cell_id, ())
        for record in cell_records:
            if not record.passed:
                message = f"its test failed on {record.gpu} ({record.gpu_name})"
                yield Problem("test-failed", message, wheel.path, (chosen.cell.id,)).of_matrix(chosen.plan)
        if chosen.cell.id in wheel.valid_manifest().untested and not cell_records:
            machine = f"a machine for {chosen.cell.platform}"
            message = f"it has not been tested since its merge: run `wheelforge merge` again, on {machine}"
            yield Problem("untested", message, wheel.path, (chosen.cell.id,)).of_matrix(chosen.plan)
        gpus = promised[cell_id].intersection(required_gpus)
        for where in _untested(cell_records, gpus, needs_any=cell_id in required_cells):
            message = f"no record shows this very file tested on {where}: run `wheelforge test` there"
            yield Problem("untested", message, wheel.path, (chosen.cell.id,)).of_matrix(chosen.plan)


def _untested(records: Sequence[Record], gpus: Collection[Gpu], *, needs_any: bool) -> list[str]:
    if needs_any and not records and not gpus:
        return ["a GPU"]
    tested = {record.gpu for record in records}
    return [f"GPU {gpu}" for gpu in sorted(gpus) if str(gpu) not in tested]
