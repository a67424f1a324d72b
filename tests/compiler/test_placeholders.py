"""What the launcher does in a part, and that no placeholder outlasts it unnoticed."""

import dataclasses
import zipfile

import pytest
from compilers import Compiler

from wheelforge.check.judge import check_file
from wheelforge.compiler.parts import refuse_placeholders
from wheelforge.plan.question import question_for
from wheelforge.support.errors import BuildError

pytestmark = pytest.mark.toolchain


class PartCompiler(Compiler):
    share = ()

    def workspace_and_toolchain(self, cuda, python):
        workspace, toolchain = super().workspace_and_toolchain(cuda, python)
        return dataclasses.replace(workspace, share=self.share), toolchain

    def shell(self, script, **options):
        (self.folder / "tmp").mkdir(exist_ok=True)
        self.run("sh", "-c", script, TMPDIR=str(self.folder / "tmp"), **options)


@pytest.fixture
def part(bench, tmp_path):
    compiler = PartCompiler(bench, tmp_path)
    for name in "ab":
        compiler.write(f"{name}.cu", f"__global__ void {name}(int* out) {{ *out = 1; }}\n")
    return compiler


def test_a_placeholder_passes_the_cache_by_and_does_not_link_in_a_later_build(part):
    part.shell("nvcc -c a.cu -o a.o")
    assert not part.steps
    part.share = None
    part.shell("g++ -shared -Wl,--gc-sections a.o -o a.so", code=1)
    assert "placeholder_from_wheelforge_build_part" in part.said


def test_a_wheel_with_a_placeholder_is_refused(part, tmp_path):
    part.shell("nvcc -c a.cu -o a.o && g++ -shared a.o -o a.so && strip a.so")
    wheel = tmp_path / "tiny-1.0-py3-none-linux_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(tmp_path / "a.so", "tiny/a.so")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Name: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n")
    inventory = check_file(wheel, question_for(part.workspace.cell)).inventory
    with pytest.raises(BuildError, match=r"tiny/a\.so is a placeholder"):
        refuse_placeholders(wheel, inventory)


def test_no_placeholder_is_written_where_it_would_last(part, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (part.folder / "out").symlink_to(outside)
    part.shell("nvcc -c a.cu -o a.o && g++ -shared a.o -o out/a.so", code=1)
    assert part.journal.placeholders_run == part.journal.cuda_files.keys()
    part.shell("nvcc -c a.cu -o out/a.o")
    assert [path.name for path in outside.iterdir()] == ["a.o"]
    assert part.section(".nv_fatbin", "out/a.o")


def test_the_sources_of_one_call_are_dealt_one_by_one(part):
    call = "nvcc -Xcompiler=-fPIC -shared a.cu b.cu -o both.so"
    part.shell(call)
    names = {file.path: name for name, file in part.journal.cuda_files.items()}
    assert names.keys() == {"a.cu", "b.cu"}
    for name in names.values():
        part.share = [name]
        part.shell(call)
        assert (part.journal.share_compiled, part.steps.total()) == ({name}, 4)
    part.share = None
    part.shell(call)
    assert part.steps == {"reused": 8}
