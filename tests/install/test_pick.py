"""`install` takes the right one of many builds, and says why where none fits."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from binary_samples import shared_library
from bundle_wheels import TWO_CUDAS, TWO_TORCHES, UNMERGED, Project
from bundle_wheels import device_code as code_of
from environments import library
from install_wheels import (
    IN_EVERY_TORCH,
    PYTHON,
    Venv,
    build,
    device_code,
    forged,
    install,
    reasons,
    without_label_inside,
    write_page,
)
from release_wheels import make_wheel
from servers import serve
from shared_libraries import fake_driver

from wheelforge.cli import main
from wheelforge.install import pick

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("usual_index")]

H100 = ("--gpu", "9.0", "--driver", "580")
BUILDS = [
    *[("12.6", (70, 80, 90), torch) for torch in ("2.10", "2.11")],
    *[(cuda, (80, 90), torch) for cuda in ("12.8", "13.0") for torch in ("2.10", "2.11")],
    *[(cuda, (100, 120), "2.11", "x86_64", "blackwell") for cuda in ("12.8", "13.0")],
    *[(None, (), torch) for torch in ("2.10", "2.11")],
    *[("13.0", (90, 100), torch, "aarch64") for torch in ("2.10", "2.11")],
    (None, (), "2.11", "aarch64"),
]
# The GPUs, the driver, torch, its CUDA and the CPU; and the label of the right wheel.
MACHINES = [
    ("90", 580, "2.11.0", "13.0", "x86_64", "cu130.torch2.11"),
    ("90", 580, "2.10.0+cu130", "13.0", "x86_64", "cu130.torch2.10"),
    ("86", 570, "2.11.0+cu128", "12.8", "x86_64", "cu128.torch2.11"),
    ("80,90", 535, "2.10.0+cu126", "12.6", "x86_64", "cu126.torch2.10"),
    ("89", 575, "2.10.1+cu129", "12.9", "x86_64", "cu128.torch2.10"),
    ("70", 550, "2.11.0+cu128", "12.8", "x86_64", "cu126.torch2.11"),
    ("120", 580, "2.11.0", "13.0", "x86_64", "cu130.torch2.11.blackwell"),
    ("100", 570, "2.11.0+cu128", "12.8", "x86_64", "cu128.torch2.11.blackwell"),
    ("90", 580, "2.11.0+cpu", None, "x86_64", "cpu.torch2.11"),
    ("", 580, "2.11.0", "13.0", "x86_64", "cpu.torch2.11"),
    ("90", 580, "2.11.0", "13.0", "aarch64", "cu130.torch2.11"),
    ("", 580, "2.11.0+cpu", None, "aarch64", "cpu.torch2.11"),
    ("120", 580, "2.10.0+cu130", "13.0", "x86_64", None),
    ("90", 570, "2.11.0", "13.0", "x86_64", None),
    ("90", 580, "2.12.0", "13.0", "x86_64", None),
    ("90,120", 580, "2.11.0", "13.0", "x86_64", None),
]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A site of all builds. In `plain` they lie with a page, and in `mislabelled` one has another's name."""
    with serve(tmp_path_factory.mktemp("published") / "root") as server:
        wheels = [forged(server.folder / "site", *each) for each in BUILDS]
        with contextlib.redirect_stdout(io.StringIO()):  # A test reads what is printed as JSON.
            assert main(["index", str(server.folder / "site")]) == 0
        for name in ("plain", "mislabelled"):
            (server.folder / name).mkdir()
            for wheel in wheels:
                shutil.copy(wheel, server.folder / name)
        # It claims to be the newest, and the best for the first machine.
        impostor = build(server.folder / "mislabelled", "", "13.0", (80,), "2.10", version="1.1")
        without_label_inside(impostor, "cu130torch2.11")
        write_page(server.folder / "plain")
        write_page(server.folder / "mislabelled")
        yield server


@pytest.fixture(scope="module")
def driver_library(tmp_path_factory):
    return fake_driver(tmp_path_factory.mktemp("driver")) / "libcuda.so.1"


@pytest.fixture
def env(tmp_path):
    return Venv(tmp_path / "env")


@pytest.fixture
def torch_env(env):
    return env.add_torch("2.11.0", "13.0")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "wheels"


def fetched(server):
    return [path for path, _ in server.asked if path.endswith(".whl")]


def expected(label, cpu):
    return label and f"mylib-1.0+{label}-{PYTHON}-{PYTHON}-manylinux_2_28_{cpu}.whl"


def picked(result):
    return result["wheel"] and result["wheel"]["file"]


@pytest.mark.parametrize("place", ["site/", "plain/links.html", "mislabelled/links.html"])
@pytest.mark.parametrize(("gpus", "driver", "torch", "cuda", "cpu", "label"), MACHINES)
def test_each_machine_gets_its_wheel_and_from_our_index_downloads_no_other(
    published, driver_library, env, tmp_path, place, gpus, driver, torch, cuda, cpu, label
):
    env.add_torch(torch, cuda, cpu)
    shutil.copy(driver_library, tmp_path / f"libcuda.so.{driver}.1")
    (tmp_path / "libcuda.so.1").symlink_to(f"libcuda.so.{driver}.1")
    machine = {"LD_LIBRARY_PATH": str(tmp_path), "FAKE_GPUS": gpus, "_PYTHON_HOST_PLATFORM": f"linux-{cpu}"}
    published.asked.clear()
    option = "--index-url" if place == "site/" else "--find-links"
    words = ["install", "mylib", option, f"{published.url}/{place}", "--dry-run", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "wheelforge", *words],
        env={**os.environ, **machine, "VIRTUAL_ENV": str(env.prefix)},
        capture_output=True,
    )
    assert done.returncode == (0 if label else 1), done.stderr
    assert picked(json.loads(done.stdout)) == expected(label, cpu)
    assert "mylib" not in env.versions()
    if place == "site/":
        assert len(fetched(published)) == (1 if label else 0)


def test_a_channel_of_our_index_offers_its_own_wheels_alone(published, torch_env, capsys):
    words = ["mylib", "--index-url", f"{published.url}/site/cu130-torch2.11", "--dry-run"]
    assert picked(install(capsys, torch_env, *words, *H100)[1]) == expected("cu130.torch2.11", "x86_64")
    published.asked.clear()
    exit_code, result, _ = install(capsys, torch_env, *words, "--gpu", "12.0")
    assert (exit_code, fetched(published)) == (1, [])
    assert "no code for GPU 12.0" in reasons(result)


def test_where_nothing_fits_the_nearest_wheels_say_why(published, torch_env, capsys):
    words = ["mylib", "-i", f"{published.url}/site", "--env", str(torch_env.prefix)]
    assert main(["install", *words, "--gpu", "H100", "--driver", "570"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].endswith("torch 2.11.0 for CUDA 13.0   GPU 9.0   driver 570")
    position = lines.index(f"  {expected('cu130.torch2.11', 'x86_64')}")
    assert lines[position + 1] == "    it needs driver 580 or later, and the driver is 570"
    assert "    it is for CUDA 12, and the environment has torch 2.11.0 for CUDA 13.0" in lines
    assert lines[-1] == "no wheel of mylib fits, and nothing was installed"


def test_without_torch_the_driver_decides(env, folder, capsys):
    for cuda in ("12.4", "12.9", "13.0"):
        build(folder, "cu" + cuda.replace(".", ""), cuda, (80,))
    build(folder, "cpu")
    for driver, label in (("590", "cu130"), ("575", "cu129"), ("550", "cu124")):
        _, result, _ = install(
            capsys, env, "mylib", "-f", folder, "--gpu=A100", "--driver", driver, "--dry-run"
        )
        assert (picked(result), result["rejected"]) == (expected(label, "x86_64"), [])
    exit_code, result, _ = install(capsys, env, "mylib", "-f", folder, "--gpu=T4", "--dry-run")
    assert exit_code == 1
    assert "cannot run on 7.5" in reasons(result)


@pytest.mark.parametrize(
    ("impostor", "reason"),
    [
        ({"cuda": "13.0", "sms": (80,)}, "cannot run on 9.0"),
        ({"cuda": "13.0", "sms": (90,), "torch": "2.10"}, "[symbol-missing]"),
        ({"cuda": "12.8", "sms": (90,), "torch": "2.11"}, "it is built with CUDA 12"),
        ({"torch": "2.11"}, "it has no CUDA code"),
        ({"cuda": "13.0", "sms": (90,), "needed": ["libcudart.so.99"]}, "[library-missing]"),
        (
            {
                "cuda": "13.0",
                "sms": (90,),
                "needed": ["libc.so.6"],
                "versions": [("libc.so.6", "GLIBC_2.99")],
            },
            "GLIBC_2.99",
        ),
        ({"cuda": "13.0", "sms": (90,), "cpu": "aarch64", "tag": "py3-none-linux_x86_64"}, "[platform-tag]"),
        (
            {
                "cuda": "13.0",
                "sms": (90,),
                "files": {"mylib/m.cpython-36m-x86_64-linux-gnu.so": shared_library(exports=["PyInit_m"])},
            },
            "[python-tag]",
        ),
        ({"cuda": "13.0", "sms": (90,), "requires": ["torch==2.12.*"]}, "it requires torch==2.12.*"),
    ],
)
def test_a_wheel_that_only_claims_to_fit_is_passed_over(torch_env, folder, capsys, impostor, reason):
    build(folder, "cu130torch2.11", version="2.0", **impostor)
    right = build(folder, "cu130torch2.11", "13.0", (90,), "2.11")
    _, result, _ = install(capsys, torch_env, "mylib", "-f", folder, *H100, "--dry-run")
    assert picked(result) == right.name
    assert reason in reasons(result)


def test_the_only_wheel_that_fits_is_found_under_a_wrong_label(torch_env, folder, capsys):
    build(folder, "cu130torch2.11", "13.0", (80,), "2.11")
    right = build(folder, "cu130torch2.11", "13.0", (90,), "2.11", tag=f"{PYTHON}-abi3-linux_x86_64")
    right = without_label_inside(right, "cu118torch2.4")
    exit_code, result, err = install(capsys, torch_env, "mylib", "-f", folder, *H100)
    assert (exit_code, picked(result)) == (0, right.name), err
    assert torch_env.versions()["mylib"] == "1.0+cu130torch2.11"


def test_symbols_that_resolve_do_not_make_up_for_another_torch(torch_env, folder, capsys):
    build(folder, "pt210cu130", "13.0", (90,), "2.10", imports=[IN_EVERY_TORCH])
    words = ["-f", folder, *H100, "--dry-run"]
    exit_code, result, _ = install(capsys, torch_env, "mylib", *words)
    assert (exit_code, reasons(result)) == (1, "it is built for torch 2.10, and the environment has 2.11.0")
    assert install(capsys, torch_env, "mylib==1.0+pt210cu130", *words)[0] == 0


@pytest.mark.parametrize(
    ("label", "place", "requires", "fits"),
    [
        ("pt210cu130", "wheels", "torch>=2,<3", False),
        ("pt210cu130", "wheels", "torch~=2.9", False),
        ("", "py312_cu130_pyt2100", "torch", False),
        ("pt210cu130", "wheels", "torch==2.11.*", True),
    ],
)
def test_only_a_requirement_that_contradicts_the_labels_torch_overrules_it(
    torch_env, tmp_path, capsys, label, place, requires, fits
):
    build(tmp_path / place, label, "13.0", (90,), "2.10", imports=[IN_EVERY_TORCH], requires=[requires])
    exit_code, result, _ = install(capsys, torch_env, "mylib", "-f", tmp_path / place, *H100, "--dry-run")
    assert exit_code == (0 if fits else 1)
    assert fits or reasons(result).startswith("it is built for torch 2.10")


def test_a_wheel_on_the_stable_abi_serves_a_later_torch(env, folder, capsys):
    env.add_torch("2.11.0", "13.0")
    (env.site / "torch/lib/libc10.so").write_bytes(library("libc10.so", defines=("aoti_torch_empty",)))
    build(folder, "cu130torch2.9", "13.0", (90,), "2.9", imports=["aoti_torch_empty"])
    assert install(capsys, env, "mylib", "-f", folder, *H100, "--dry-run")[0] == 0


def test_a_wrong_tag_does_not_matter_where_the_wheel_works(env, folder, capsys):
    files = {
        f"mylib/m.cpython-{PYTHON[2:]}-x86_64-linux-gnu.so": shared_library(exports=["PyInit_m"]),
    }
    build(folder, "cu130", "13.0", (90,), files=files, tag="py3-none-linux_x86_64")
    opened_by_path = {"mylib/ops.cpython-39-x86_64-linux-gnu.so": shared_library(exports=["op"])}
    build(folder, "cu130", "13.0", (90,), files=opened_by_path, tag="cp39-abi3-linux_x86_64", version="2")
    for version in ("1.0", "2"):
        exit_code, result, _ = install(capsys, env, f"mylib=={version}", "-f", folder, *H100, "--dry-run")
        assert exit_code == 0, reasons(result)


def test_a_library_of_the_version_that_is_replaced_does_not_count(env, folder, capsys):
    helper = library("libhelper.so", defines=("help",))
    module = library(
        calls=("help",), links=(helper,), code=device_code("13.0", (90,)), rpath="$ORIGIN/../mylib"
    )
    env.add("mylib", "0.9", {"mylib/libhelper.so": helper})
    build(folder, "cu130", version="2.0", files={"mylib/libk.so": module})
    right = build(folder, "cu130", files={"mylib/libk.so": module, "mylib/libhelper.so": helper})
    _, result, _ = install(capsys, env, "mylib", "-f", folder, *H100, "--dry-run")
    assert picked(result) == right.name
    assert result["rejected"][0]["codes"] == ["library-missing"]


def test_versions_are_chosen_as_pip_does(env, usual_index, capsys):
    folder = usual_index.folder / "mylib"
    wheels = {
        each: build(folder, "cu130", "13.0", (90,), version=each) for each in ("1", "2", "3", "4", "5rc1")
    }
    attributes = {"3": 'data-requires-python="&lt;3"', "4": "data-yanked"}
    links = [
        f'<a href="{path.name}" {attributes.get(each, "")}>{path.name}</a>' for each, path in wheels.items()
    ]
    (folder / "index.html").write_text("\n".join(links))
    words = ["-i", usual_index.url, *H100, "--dry-run"]
    for specifier, version in (("", "2"), ("<2", "1"), ("==4", "4"), (">=5rc1", "5rc1")):
        assert picked(install(capsys, env, f"MyLib{specifier}", *words)[1]) == wheels[version].name
    exit_code, result, _ = install(capsys, env, "mylib==7", *words)
    assert exit_code == 1
    assert result["notes"][0].endswith("has no wheel of mylib==7. It has 5rc1, 3, 2, 1")


def test_served_metadata_spares_the_download_of_wheels_for_another_torch(torch_env, usual_index, capsys):
    folder = usual_index.folder / "mylib"
    links = []
    for version, torch in (("1", "2.10"), ("2", "2.11"), ("3", "2.12")):
        wheel = build(folder, "", "13.0", (90,), torch, version=version, requires=[f"torch=={torch}.*"])
        metadata = f"Name: mylib\nVersion: {version}\nRequires-Dist: torch=={torch}.*\n"
        wheel.with_suffix(".whl.metadata").write_text(metadata)
        links.append(f'<a href="{wheel.name}" data-core-metadata="true">{wheel.name}</a>')
    (folder / "index.html").write_text("\n".join(links))
    _, result, _ = install(capsys, torch_env, "mylib", "-i", usual_index.url, *H100, "--dry-run")
    assert fetched(usual_index) == [f"/mylib/{picked(result)}"]
    assert result["wheel"]["version"] == "2"


def test_downloads_against_the_labels_are_limited(published, env, capsys, monkeypatch):
    monkeypatch.setattr(pick, "_MOST_BYTES_AGAINST_LABELS", 1)
    env.add_torch("2.12.0", "13.0")
    published.asked.clear()
    exit_code, result, _ = install(capsys, env, "mylib", "-f", f"{published.url}/plain/links.html", *H100)
    assert (exit_code, len(fetched(published)), result["untried"]) == (1, 1, 9)
    assert "9 more wheels stayed unread" in result["notes"][0]


@pytest.mark.parametrize(
    ("matrix", "torch", "gpu", "driver", "loaded"),
    [
        (f"{TWO_CUDAS}bundle: [cuda]\n", None, "9.0", "535", "cu126"),
        (f"{TWO_CUDAS}bundle: [cuda]\n", None, "12.0", "580", None),
        (f"{TWO_TORCHES}bundle: [cuda, torch]\n", "13.0", "9.0", "580", "cu130-torch2.11.0"),
        (f"{TWO_TORCHES}bundle: [cuda, torch]\n", "12.8", "7.0", "580", "cu126-torch2.11.0"),
        (f"{TWO_TORCHES}bundle: [cuda, torch]\n", "13.0", "7.0", "580", None),
    ],
)
def test_a_bundle_is_judged_by_the_build_that_would_be_loaded(
    env, tmp_path, monkeypatch, capsys, matrix, torch, gpu, driver, loaded
):
    monkeypatch.chdir(tmp_path)
    Project(capsys, matrix).merged()
    assert main(["index", "wheelhouse"]) == 0
    capsys.readouterr()
    if torch:
        env.add_torch("2.11.0", torch)
    for source in ("-i", "-f"):
        words = ["mylib", source, "wheelhouse", "--gpu", gpu, "--driver", driver, "--dry-run"]
        _, result, err = install(capsys, env, *words)
        assert [each["builds"] for each in result["check"]] == ([[loaded]] if loaded else []), err


@pytest.mark.parametrize(
    ("machine", "builds"),
    [(H100, ["cu126", "cu130"]), (("--gpu", "12.0", "--driver", "580"), None), ((), [])],
    ids=["served", "unserved", "no GPU"],
)
def test_a_union_is_taken_unless_there_is_a_gpu_that_no_build_serves(
    env, tmp_path, monkeypatch, capsys, machine, builds
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project = Project(capsys, "cuda: [cpu, 12.6, 13.0]\nsm: [90]\nbundle: cuda\n")
    for cell in project.plan.cells:
        files = {f"mylib/libk_{cell.cuda_tag}.so": code_of(cell), "mylib/__init__.py": b""}
        tag = f"{PYTHON}-{PYTHON}-manylinux_2_28_x86_64"
        project.leave_manifest(make_wheel(UNMERGED, files, f"1.0+{cell.local_label}", tag), cell)
    assert project.merge()[0] == 0
    assert main(["index", "wheelhouse"]) == 0
    capsys.readouterr()
    for source in ("-i", "-f"):
        exit_code, result, err = install(capsys, env, "mylib", source, "wheelhouse", *machine, "--dry-run")
        assert exit_code == (1 if builds is None else 0), err
        assert {name for each in result["check"] for name in each["builds"]} - {"cpu"} == set(builds or ())
