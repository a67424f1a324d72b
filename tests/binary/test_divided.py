"""Reading on several processes gives what one reader gives."""

import gzip
import random
from pathlib import Path

import pytest
from binary_samples import archive, cubin, dll, entry, fatbin, library, ptx, zipped

from wheelforge.binary import limits
from wheelforge.binary.readers import divided, installed, native, tasks, wheels
from wheelforge.support import workers
from wheelforge.support.errors import InputError
from wheelforge.support.meter import Meter


def code():
    fatbins = []
    for number in range(6):
        names = [f"k{number}", "shared"]
        entries = [entry(cubin(names, 80), compression="lz4"), entry(cubin(names, 90), sm=90)]
        entries += [entry(ptx(), kind=1, compression="zstd"), entry(b"no cubin", compression="lz4")]
        fatbins.append(fatbin(*entries))
    return b"".join(fatbins)


def samples():
    files = {
        "a.so": library(code(), (".rodata", 1, cubin(["bare"]), 0)),
        "b.dll": dll(code()),
        "c.a": archive({"x.o": library(code()), "y.o": library(code())}),
        "d.so.gz": gzip.compress(library(code())),
        "e.txt": b"text",
    }
    chance = random.Random(0)
    for number in range(60):
        damaged = bytearray(files["a.so"])
        for _ in range(20):
            damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 255])
        files[f"damaged{number}.so"] = bytes(damaged)
    return files


def listed(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [installed.InstalledFile(name, str(folder / name), (folder / name).stat()) for name in files]


class Tally(Meter):
    def __init__(self):
        self.expected, self.done = [], []
        self.expect, self.advance = self.expected.append, self.done.append


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """Small files count as large. Lists the functions that workers were given."""
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("WHEELFORGE_READERS", "3")
    monkeypatch.setattr(installed, "_WEIGHT_PER_WORKER", 1)
    monkeypatch.setattr(installed, "_DIVIDED_SIZE", 100)
    monkeypatch.setattr(wheels, "_BYTES_PER_WORKER", 1)
    monkeypatch.setattr(native, "LARGE_FILE", 1)
    monkeypatch.setattr(divided, "_WEIGHT_BEFORE_SENDING", 2**18)
    monkeypatch.setattr(divided, "_BATCH_BYTES", 500)
    monkeypatch.setattr(divided, "_BYTES_UNDER_WAY", 2000)
    names = []
    submit = workers.Workers.submit

    def noting(self, function, *arguments):
        names.append(function.__name__)
        return submit(self, function, *arguments)

    monkeypatch.setattr(workers.Workers, "submit", noting)
    return names


@pytest.mark.integration
def test_installed_files_are_read_as_by_one_reader(tmp_path, calls):
    many = {"many.so": library(code() * 50)}
    files = listed(tmp_path, samples() | many)
    tally = Tally()
    read = installed.read_all({"all": files}, tally)
    assert read == {file: tasks.read_file(file.name, file.path) for file in files}
    assert {"outline", "decode", "read_files"} == set(calls)
    assert len(tasks.outline("many.so", files[-1].path).batches) > 1
    assert sum(tally.done) == sum(tally.expected) > 0


@pytest.mark.integration
def test_wheels_are_read_as_by_one_reader(tmp_path, calls):
    sound = {name: content for name, content in samples().items() if not name.startswith("damaged")}
    inputs = {
        "a.whl": zipped(sound | {"f.so": library(code() * 9)}),
        "b.whl": zipped({"b": code()}),
        "c": b"",
    }
    first, second, empty = (Path(file.path) for file in listed(tmp_path, inputs))
    assert native.read_inventory(first) == native.read_alone(first)
    assert set(calls) == {"_decode_sent"}
    read = wheels.read_all([first, second, empty])
    assert [read[first], read[second]] == [native.read_alone(first), native.read_alone(second)]
    assert "the file is empty" in str(read[empty])
    assert calls.count("_read_one") == 2


@pytest.mark.integration
def test_the_limits_hold_for_the_sum_of_all_batches(tmp_path, calls):
    most = entry(b"x", compression="lz4", claimed=2**27 - 2**20) * 16
    kernels = entry(cubin(["k"] * 2000), compression="zstd") * 8
    stop = entry(b"x", compression="lz4", claimed=1)
    # Each batch alone is within the allowance.
    inputs = {
        "bytes": fatbin(entry(bytes(2**24), compression="zstd") * 1000),
        "steps": fatbin(most, (kernels + stop * 1024) * 2, kernels * 8),
        "entry": fatbin(entry(cubin(), compression="zstd", claimed=limits.MAX_IMAGE + 1)),
    }
    files = listed(tmp_path, inputs)
    read = installed.read_all({"all": files})
    assert "decode" in calls
    for file in files:
        assert read[file] == tasks.read_file(file.name, file.path)
        assert "limit" in read[file][0].problems[0]
        with pytest.raises(InputError, match="limit"):
            native.read_inventory(Path(file.path))


def test_a_file_that_changes_between_its_parts_is_not_read(tmp_path):
    (file,) = listed(tmp_path, {"a.so": library(code())})
    outline = tasks.outline(file.name, file.path)
    Path(file.path).write_bytes(library(code() * 2))
    with pytest.raises(InputError, match="changed while it was read"):
        tasks.decode(file.path, outline.version, outline.batches[0])


def test_small_inputs_start_no_process(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(workers.Workers, "submit", lambda *unused: pytest.fail("a worker was asked"))
    files = listed(tmp_path, {"a.so": library(code()), "a.whl": zipped({"a.so": library(code())})})
    assert all(installed.read_all({"all": files}).values())
    assert all(each.binaries for each in wheels.read_all([Path(file.path) for file in files]).values())
