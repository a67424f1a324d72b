"""`build --part`: whatever becomes of the parts, the last build gives the wheel of a build in one go."""

import shutil
import time
from dataclasses import replace

import pytest
from projects import MATRIX, MODULE, cache_with_downloads, finish

pytestmark = pytest.mark.toolchain
STEPS_OF_A_FILE = 4  # cudafe++, cicc, ptxas and gcc
COMPILE_EACH = """
for name in sorted(os.listdir("more")):
    subprocess.check_call(["nvcc", "-Xcompiler=-fPIC", "-c", f"more/{name}", "-o", f"{name}.o"])
    self.extensions[0].extra_objects.append(f"{name}.o")
"""


def add_files(project, *numbers, value=1):
    for number in numbers:
        project.write(f"more/k{number}.cu", f"__global__ void fill{number}(int* out) {{ *out = {value}; }}\n")


def on_another_machine(project, name):
    """The same project in another folder, with a cache of its own."""
    home = project.folder.parent / name
    cache = cache_with_downloads(home / "cache")
    return replace(project, folder=shutil.copytree(project.folder, home / name), cache=cache)


def entries(project):
    return {entry.name for entry in project.cache.glob("compiler/*/*") if entry.suffix != ".lookups"}


def gather(project, *others):
    for other in others:
        shutil.copytree(other.cache / "compiler", project.cache / "compiler", dirs_exist_ok=True)


def wheel_in_one_go(project, engine="local"):
    whole = on_another_machine(project, "whole")
    whole.build("--no-cache", engine=engine).passed()
    return whole.wheels[0].read_bytes()


def run_parts(project, count, engine="local"):
    """Each on its own machine. Returns what each says of its share."""
    shares = []
    for number in range(1, count + 1):
        machine = on_another_machine(project, f"part{number}")
        cell = machine.build("--part", f"{number}/{count}", engine=engine).passed().cell
        assert (cell["status"], cell["wheel"], machine.wheelhouse.exists()) == ("compiled", None, False)
        gather(project, machine)
        shares.append(cell["part"])
    return shares


def assert_nothing_is_left_to_do(project, engine="local"):
    from_parts = entries(project)
    steps = project.build(engine=engine).passed().cell["compiler_steps"]
    assert steps["compiled"] == 0
    assert steps["reused"] == len(from_parts), "the parts stored nothing else"


def test_two_parts_do_all_the_work(tiny):
    add_files(tiny, 1)
    tiny.setup(before=COMPILE_EACH)
    shares = run_parts(tiny, 2)
    assert sorted(share["compiled"] for share in shares) == [["k.cu"], ["more/k1.cu"]]
    assert_nothing_is_left_to_do(tiny)


@pytest.mark.slow
def test_parts_that_are_lost_doubled_outdated_or_killed(tiny):
    add_files(tiny, 1, 2, 3)
    tiny.setup(before=COMPILE_EACH)
    outdated = on_another_machine(tiny, "outdated")
    add_files(outdated, 1, 2, 3, value=2)
    outdated.write("k.cu", "__global__ void fill(int* out) { *out = 2; }\n")
    outdated.build("--part", "1/4").passed()
    gather(tiny, outdated)

    assert tiny.build("--part", "2/4").passed().cell["compiler_steps"]["compiled"] == STEPS_OF_A_FILE
    assert tiny.build("--part", "2/4").passed().cell["compiler_steps"]["compiled"] == 0

    before = len(entries(tiny))
    killed = tiny.start("build", "--engine", "local", "--part", "3/4")
    while len(entries(tiny)) == before and killed.poll() is None:
        time.sleep(0.02)
    killed.kill()
    assert finish(killed).code == -9

    expected = wheel_in_one_go(tiny)
    compiled = tiny.build().passed().cell["compiler_steps"]["compiled"]
    assert 2 * STEPS_OF_A_FILE <= compiled < 3 * STEPS_OF_A_FILE
    assert tiny.wheels[0].read_bytes() == expected

    add_files(tiny, 1, value=3)
    tiny.build("--part", "1/4").passed()
    assert tiny.wheels[0].read_bytes() == expected, "a part leaves even an outdated wheel alone"


@pytest.mark.slow
def test_a_build_that_runs_and_probes_what_it_compiles(tiny):
    tiny.write(
        "generate.cu", '#include <cstdio>\nint main() { puts("__global__ void made(int* o) { *o = 5; }"); }'
    )
    tiny.setup(
        before="""
        open("probe.cu", "w").write("#include <no_such_header.h>")
        if subprocess.call(["nvcc", "-c", "probe.cu", "-o", "probe.o"]) == 0:
            nvcc_flags.append("--use_fast_math")
        subprocess.check_call("nvcc -c generate.cu && ar cr libgenerate.a generate.o", shell=True)
        subprocess.check_call("nvcc libgenerate.a -o generate && ./generate > made.cu", shell=True)
        subprocess.check_call(["nvcc", "-Xcompiler=-fPIC", "-c", "made.cu"])
        self.extensions[0].extra_objects.append("made.o")
        """
    )
    shares = run_parts(tiny, 2)
    assert sorted(share["compiled"] for share in shares) == [["k.cu"], ["made.cu"]]
    assert shares[0]["in_every_part"] == ["generate.cu", "probe.cu"]
    assert_nothing_is_left_to_do(tiny)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", pytest.param("docker", marks=pytest.mark.docker)])
def test_cmake_and_ninja_with_a_device_link_and_an_import(tiny, engine):
    add_files(tiny, 1)
    (tiny.folder / "setup.py").unlink()
    tiny.write("module.cpp", MODULE)
    tiny.write(
        "pyproject.toml",
        """
        project = {name = "tiny", version = "1.0"}
        build-system = {requires = ["scikit-build-core"], build-backend = "scikit_build_core.build"}
        """,
    )
    tiny.write(
        "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.20)
        project(tiny CXX CUDA)
        find_package(Python3 REQUIRED COMPONENTS Interpreter Development.Module)
        Python3_add_library(_C MODULE WITH_SOABI module.cpp k.cu more/k1.cu)
        set_target_properties(_C PROPERTIES CUDA_SEPARABLE_COMPILATION ON INSTALL_RPATH $ORIGIN)
        install(TARGETS _C DESTINATION tiny)
        add_custom_command(TARGET _C POST_BUILD COMMAND ${Python3_EXECUTABLE} -c "import _C" VERBATIM)
        """,
    )
    shares = run_parts(tiny, 2, engine)
    assert sorted(share["compiled"] for share in shares) == [["k.cu"], ["more/k1.cu"]]
    assert_nothing_is_left_to_do(tiny, engine)


@pytest.mark.slow
def test_a_farm_whose_abi3_wheel_serves_a_further_python(tiny):
    tiny.setup("""
        extension["py_limited_api"] = True
        options["options"] = {"bdist_wheel": {"py_limited_api": "cp311"}}
        """)
    tiny.write("farm/ops.yaml", "project: ..\n" + MATRIX.replace("3.12", "[3.11, 3.12]"))
    shutil.copy(tiny.folder / "matrix.lock", tiny.folder / "farm/ops.lock")
    cells = tiny.build("-m", "farm", "--part", "1/1").passed().cells.values()
    assert [(cell["matrix"], cell["status"]) for cell in cells] == [("ops", "compiled"), ("ops", "skipped")]


@pytest.mark.slow
def test_a_file_that_does_not_compile_fails_its_part(tiny):
    tiny.write("k.cu", "__global__ void fill() { undeclared(); }\n")
    cell = tiny.build("--part", "1/1").cell
    assert (cell["status"], cell["exit_code"]) == ("failed", 4)
    assert "undeclared" in cell["message"]


def test_a_part_needs_the_cache(tiny):
    run = tiny.build("--part", "1/2", "--no-cache")
    assert run.code == 2
    assert "cannot go with --no-cache" in run.err
