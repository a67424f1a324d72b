"""Which targets an nvcc call gets, with `force-targets` and without."""

import os

import pytest
from matrices import plan

from wheelforge.compiler.journal import read_journal
from wheelforge.compiler.launcher.options import TargetFlags, gencode_flags
from wheelforge.compiler.launcher.settings import LauncherSettings
from wheelforge.compiler.launcher.targets import with_cell_targets
from wheelforge.compiler.targets import forcing_log, launcher_settings

FORCED = "force-targets: true\n"


def only_cell(text):
    (cell,) = plan(f"cuda: 13.0\npython: 3.12\n{text}").cells
    return cell


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def rewrite(matrix, command, **env):
        cell = only_cell(matrix)
        monkeypatch.setattr(os, "environ", {**cell.build_specs[0].env, **env})
        folders = {str(tmp_path): "/project"}
        settings = LauncherSettings(journal="journal", folders=folders, **launcher_settings(cell))
        return TargetFlags(with_cell_targets(command.split(), settings))

    return rewrite


def flags(targets):
    return " ".join(gencode_flags(targets.split()))


@pytest.mark.parametrize(
    "own",
    [
        "-gencode arch=compute_35,code=sm_35",
        "--generate-code=arch=compute_60,code=[compute_60,sm_60]",
        '-gencode=arch=compute_70,code="sm_70,compute_70"',
        "-arch sm_52",
        "--gpu-architecture=compute_50 --gpu-code=sm_50,sm_52",
        "-arch=all-major",
    ],
)
def test_each_spelling_of_a_fixed_list_is_replaced(call, own):
    result = call(FORCED + "sm: [80, 90+ptx]", f"-c {own} k.cu -Xptxas -arch=sm_50")
    assert result.targets == ["sm_80", "sm_90", "compute_90"]
    assert result.other_words == ["-c", "k.cu", "-Xptxas", "-arch=sm_50"]
    assert result.arch is None


def test_a_list_in_a_variable_or_an_options_file_is_replaced(call, tmp_path):
    (tmp_path / "flags").write_text("-O3 -arch=sm_52\n")
    result = call(
        FORCED + "sm: 90", "-c k.cu --options-file flags", NVCC_APPEND_FLAGS="-DA " + flags("sm_60")
    )
    assert (result.targets, result.other_words) == (["sm_90"], ["-c", "k.cu", "-O3", "-DA"])
    assert os.environ["NVCC_APPEND_FLAGS"] == ""


@pytest.mark.parametrize(
    ("sm", "own", "expected"),
    [
        ("[80, 90]", "sm_90a", "sm_90a"),
        ("[80]", "sm_90a compute_90a", "sm_90a compute_90a"),
        ("[80, 90a]", "sm_90a sm_100a", "sm_90a"),
        ("[86, 90]", "sm_80 sm_90a", "sm_86 sm_90 sm_90a"),
        ("[86]", "sm_80 sm_90a", "sm_86"),
        ("[86, 100]", "sm_80 sm_100f", "sm_86 sm_100f"),
        ("[90a]", "sm_80 sm_90", "sm_90a"),
    ],
)
def test_code_for_one_gpu_alone_never_becomes_anothers(call, sm, own, expected):
    assert call(f"{FORCED}sm: {sm}", f"-c k.cu {flags(own)}").targets == expected.split()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("-ptx -arch=compute_35", "compute_80"),
        ("-cubin " + flags("sm_86"), "sm_86"),
        ("-dc -dlto -arch=sm_52", "lto_80 lto_90"),
        ("-dc " + flags("lto_70 sm_70"), "lto_80 lto_90 sm_80 sm_90"),
        ("-dlink -dlto -arch=sm_52", "sm_80 sm_90"),
        ("-arch=sm_52 CMakeCUDACompilerId.cu", "sm_80"),
    ],
)
def test_a_call_keeps_its_kind_of_output(call, command, expected):
    assert call(FORCED + "sm: [80, 90]", command).targets == expected.split()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("-ptx -arch=compute_80", "compute_90"),
        ("-ptx -arch=native", "compute_90"),
        ("-optix-ir -arch=compute_80", "compute_90"),
        ("-ltoir " + flags("lto_80"), "compute_90"),
        ("-ptx -arch=compute_100a", "compute_100a"),
    ],
)
def test_portable_code_stays_portable(call, command, expected):
    assert call(FORCED + "sm: [90a, 100a]", command).targets[0] == expected


BY_FILE = "modules: {old: {files: 'pkg/legacy*.so', sm: [75]}}"
BY_KERNEL = "modules: {old: {kernels: 'ops::legacy_*<*>', sm: [75]}}"


@pytest.mark.parametrize(
    ("module", "command", "is_left"),
    [
        (BY_FILE, "-DTORCH_EXTENSION_NAME=legacy_ops a.cu " + flags("sm_75 sm_80"), True),
        (BY_FILE, "-DTORCH_EXTENSION_NAME=_C a.cu " + flags("sm_75"), False),
        (BY_FILE, "a.cu -o CMakeFiles/legacy.dir/a.o " + flags("sm_75 sm_80"), True),
        (BY_FILE, "a.cu -arch=sm_75", True),
        (BY_FILE, "a.cu -arch=sm_80", False),
        (BY_KERNEL, "legacy.cu " + flags("sm_75 sm_80"), True),
        (BY_KERNEL, "other.cu " + flags("sm_75"), False),
    ],
)
def test_a_file_that_a_module_claims_is_left_alone(call, tmp_path, module, command, is_left):
    (tmp_path / "legacy.cu").write_text("__global__ void __launch_bounds__(64) legacy_add(int* x) {}")
    (tmp_path / "other.cu").write_text("void legacy_add();\n__global__ void add(int* x) {}")
    targets = call(f"{FORCED}sm: 90\n{module}", f"-c {command}").targets
    assert targets == (TargetFlags(command.split()).targets if is_left else ["sm_90"])


def test_the_log_says_what_was_replaced(call, tmp_path):
    for command in ("a.cu " + flags("sm_70"), "b.cu " + flags("sm_70"), "c.cu " + flags("sm_90a")):
        call(FORCED + "sm: 80", command)
    assert forcing_log(read_journal(tmp_path / "journal").forced_targets) == [
        "force-targets: replaced sm_70 with sm_80: a.cu, b.cu",
        "force-targets: left sm_90a alone, since its code is for those GPUs alone: c.cu",
    ]


def test_without_the_key_only_the_builders_gpu_is_replaced(call):
    assert call("sm: [80, 90]", "-c k.cu " + flags("sm_75")).targets == ["sm_75"]
    assert call("sm: [80, 90]", "-c k.cu -arch=native").targets == ["sm_80", "sm_90"]
    assert call("sm: [80, 90]", "-c k.cu").targets == ["sm_80", "sm_90"]


def test_targets_that_torch_cannot_spell_reach_nvcc(call):
    matrix = "torch: 2.11\nsm: [compute_90, 100f]"
    assert only_cell(matrix).build_specs[0].env["TORCH_CUDA_ARCH_LIST"] == "9.0+PTX;10.0"
    assert call(matrix, "-c " + flags("compute_90 sm_90 sm_100")).targets == ["compute_90", "sm_100f"]


@pytest.mark.toolchain
def test_a_fixed_list_stops_the_build_at_once_and_the_key_cures_it(tiny):
    tiny.write("host.cu", "int no_kernel_here() { return 1; }\n")
    tiny.setup(
        top='nvcc_flags += ["-arch=sm_75"]',
        before="""
        subprocess.check_call(["nvcc", "-c", "host.cu", "-o", "host.o", *nvcc_flags])
        subprocess.check_call(["nvcc", "-c", "k.cu", "-o", "k_sm75.o", *nvcc_flags])
        print("the first two have passed")
        """,
    )
    run = tiny.build()
    assert (run.code, tiny.wheels, run.cell["check"]) == (1, [], None)
    assert "the kernels of k.cu lack sm_80" in run.cell["message"]
    assert "`force-targets: true`" in run.cell["message"]
    assert "the first two have passed" in tiny.folder.joinpath(run.cell["log"]).read_text()

    tiny.setup(top='nvcc_flags += ["-arch=sm_35"]')  # CUDA 13 has dropped it.
    tiny.write("matrix.yaml", "cuda: 13.0\npython: 3.12\nsm: [80]\n" + FORCED)
    run = tiny.build().passed()
    assert run.cell["check"]["findings"] == []
    assert "replaced sm_35 compute_35 with sm_80: k.cu" in tiny.folder.joinpath(run.cell["log"]).read_text()
