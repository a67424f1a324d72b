"""What counts as the same device code, exports and host code."""

import subprocess

import pytest
from shared_libraries import cc

from wheelforge.compiler.launcher.host_code import ASSEMBLY_FLAGS, function_digests
from wheelforge.compiler.launcher.lighter_headers import changed_function
from wheelforge.tune.wheels import read_contents

PTX = """\
.version 9.0
.target sm_80
.address_size 64
.const .align 4 .b8 table[4] = {{{table}, 0, 0, 0}};
{unused}
.entry _ZN36_GLOBAL__N__{hash}_4_k_cu_{hash}4fillEPi(
.param .u64 _ZN36_GLOBAL__N__{hash}_4_k_cu_{hash}4fillEPi_param_0
)
{{
.loc 1 {line} 0
{{
mov.u32 %r1, 1;
}}
$L__BB{line}_1:
st.global.u32 [%rd1], {value};
ret;
}}
"""


def differences(tmp_path, name, write, before, after):
    contents = []
    for side, value in (("before", before), ("after", after)):
        (tmp_path / side).mkdir()
        write(tmp_path / side / name, value)
        contents.append(read_contents(tmp_path / side / name))
    return [difference.text for difference in contents[0].differences(contents[1])]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"hash": "89abcdef", "line": 7, "unused": ".global .align 1 .b8 other[1] = {0};"}, []),
        ({"value": 42}, ["the code of fill(…) changes for compute_80"]),
        ({"table": 2}, ["the device variable table changes for compute_80"]),
    ],
)
def test_ptx(tmp_path, change, said):
    def write(path, fields):
        path.write_text(PTX.format(**fields))

    before = {"hash": "01234567", "line": 0, "unused": "", "value": 41, "table": 1}
    assert differences(tmp_path, "k.ptx", write, before, before | change) == said


@pytest.mark.integration
def test_a_lost_export_counts_unless_it_is_weak(tmp_path):
    def write(path, source):
        cc(path, source, "-shared", "-nostdlib")

    before = "void kept(void) {} void lost(void) {} __attribute__((weak)) void inlined(void) {}"
    said = differences(tmp_path, "a.so", write, before, "void kept(void) {}")
    assert said == ["only one build of a.so exports lost"]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("more", "changed"),
    [
        ("inline int unused() { return 5; }\nstatic int theirs = unused();", None),
        ("inline int rank(double) { return 2; }", "_Z8overloadv"),
        ("template <> struct Caster<int> { static int load() { return 2; } };", "_Z11specialisedv"),
        ("inline int start(double) { return 2; }", "a static initialiser"),
    ],
)
def test_host_code(tmp_path, more, changed):
    header = """
        inline int rank(int) { return 1; }
        inline int start(int) { return 1; }
        template <class T> struct Caster { static int load() { return 1; } };
        template <class T> int cast() { return Caster<T>::load(); }
    """
    source = """#include "library.h"
        static int registered = start(1.5);
        int overload() { return rank(1.5); }
        int specialised() { return cast<int>(); }
    """
    (tmp_path / "own.cpp").write_text(source)
    digests = []
    for text in (header, header + more):
        (tmp_path / "library.h").write_text(text)
        command = ["g++", *ASSEMBLY_FLAGS, "own.cpp", "-o", "-"]
        assembly = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
        digests.append(function_digests(assembly, lambda file: file.endswith("own.cpp")))
    assert changed_function(*digests) == changed


def test_a_directive_that_makes_no_bytes_is_no_part_of_the_data_before_it():
    data = '\t.globl\tname\nname:\n\t.string\t"one"\n'
    plain = function_digests(data, bool)
    assert function_digests(data + "\t.weakref\talias,target\n\t.protected\tother\n", bool) == plain
    assert function_digests(data + "\t.byte\t1\n", bool) != plain
