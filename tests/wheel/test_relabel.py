import email
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version
from wheel_trees import make_tree

from wheelforge.support.errors import InputError
from wheelforge.wheel.archive import pack
from wheelforge.wheel.contents import read_wheel
from wheelforge.wheel.metadata import relabel
from wheelforge.wheel.tree import find_dist_info, list_files, read_headers


@pytest.mark.parametrize(
    ("version", "local", "expected"),
    [
        ("1.0", "cu129", "1.0+cu129"),
        ("1.0+g1a2b3c", "", "1.0+g1a2b3c"),
        ("1.0.dev3+g1a2b3c.d20260101", "cu130.torch2.11", "1.0.dev3+g1a2b3c.d20260101.cu130.torch2.11"),
        ("1.0+cu129", "cu129", "1.0+cu129"),
        ("1.0+CU129", "cu129.Data-Center", "1.0+cu129.data.center"),
        ("1.0+cu129.gabc", "cu129.torch2.11", "1.0+gabc.cu129.torch2.11"),
        ("1.0+torch2.11", "cu129.torch2.11", "1.0+cu129.torch2.11"),
        ("1.0+git.90", "cu129.90", "1.0+git.90.cu129.90"),
        ("1.0+xcu129", "cu129", "1.0+xcu129.cu129"),
    ],
)
def test_labels(tmp_path, version, local, expected):
    relabel(make_tree(tmp_path, version=version), local=local)
    assert read_headers(tmp_path, "METADATA").get("Version") == expected
    assert find_dist_info(tmp_path).name == f"my_lib-{expected}.dist-info"


def test_a_suffix_renames_the_folders_and_the_projects_references_to_itself(tmp_path):
    files = {"my_lib-1.0.data/scripts/run": "", "my_lib.libs/libk.so": "", "other-1.data/x": ""}
    make_tree(
        tmp_path, files, headers='Requires-Dist: my-lib[a]; extra == "all"\nRequires-Dist: my-lib-core\n'
    )
    relabel(tmp_path, name_suffix="-cu12")
    metadata = read_headers(tmp_path, "METADATA")
    assert metadata.get("Name") == "My.Lib-cu12"
    assert metadata.all("Requires-Dist") == ('My.Lib-cu12[a]; extra == "all"', "my-lib-core")
    assert {name.split("/")[0] for name in list_files(tmp_path)} == {
        "my_lib_cu12-1.0.data",
        "my_lib_cu12-1.0.dist-info",
        "my_lib.libs",
        "other-1.data",
    }


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ([], ["torch==2.11.*"]),
        (["numpy", "Torch"], ["numpy", "torch==2.11.*"]),
        (["torch[opt] (>=2.11.1)"], ["torch[opt]>=2.11.1,==2.11.*"]),
        (["torch[opt]<2.5"], ["torch[opt]==2.11.*"]),
        (["torch @ file:///torch.whl"], ["torch==2.11.*"]),
        (['torch>2; extra == "gpu"'], ['torch>2,==2.11.*; extra == "gpu"', "torch==2.11.*"]),
        (["torchvision"], ["torchvision", "torch==2.11.*"]),
    ],
)
def test_requirements(tmp_path, own, expected):
    make_tree(tmp_path, headers="".join(f"Requires-Dist: {line}\n" for line in own))
    relabel(tmp_path, requires=["torch==2.11.*"])
    written = read_headers(tmp_path, "METADATA").all("Requires-Dist")
    assert list(map(Requirement, written)) == list(map(Requirement, expected))


def test_a_conditional_requirement_does_not_narrow_an_unconditional_one(tmp_path):
    relabel(make_tree(tmp_path, headers="Requires-Dist: a>1\n"), requires=['a<3; os_name == "posix"'])
    assert read_headers(tmp_path, "METADATA").all("Requires-Dist") == ("a>1", 'a<3; os_name == "posix"')


@pytest.mark.parametrize(
    "options", [{"local": "a/b"}, {"name_suffix": "/.."}, {"requires": ["a b"]}], ids=str
)
def test_bad_values_change_nothing(tmp_path, options):
    before = read_headers(make_tree(tmp_path), "METADATA")
    with pytest.raises(InputError):
        relabel(tmp_path, **options)
    assert read_headers(tmp_path, "METADATA") == before


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(
    version=st.from_regex(
        r"(1!)?[1-9]\.[0-9](rc1)?(\.dev2)?(\+(gab12|cu129|7)(\.(d2026|torch2\.8))?)?", fullmatch=True
    ),
    local=st.from_regex(r"(cu1(29|30)(\.torch2\.11)?(\.(hopper|90))?)?", fullmatch=True),
    suffix=st.sampled_from(["", "-cu12"]),
    newline=st.sampled_from([b"\n", b"\r\n"]),
    body=st.binary(max_size=30).map(lambda data: b"Version: 0\nRequires-Dist: torch\n\n" + data),
)
def test_all_parts_agree_and_nothing_else_changes(version, local, suffix, newline, body):
    licence = "License: Zoë\n        \n        Version: 2".encode().replace(b"\n", newline)
    with tempfile.TemporaryDirectory() as scratch:
        tree = make_tree(Path(scratch, "tree"), version=version)
        lines = [
            b"Name: My.Lib",
            licence,
            f"Version: {version}".encode(),
            b"Requires-Dist: torch>2",
            b"",
            body,
        ]
        (find_dist_info(tree) / "METADATA").write_bytes(newline.join(lines))
        built = []
        for _ in range(2):
            relabel(tree, local=local, name_suffix=suffix, requires=["torch==2.11.*", "cudart"])
            path = pack(tree, Path(scratch), epoch=0)
            built.append(path.read_bytes())
        wheel = read_wheel(path)
    assert built[0] == built[1]
    data = bytes(wheel.metadata)
    parsed = email.message_from_bytes(data)
    assert data.endswith(newline * 2 + body) and licence in data
    assert parsed["Name"] == f"My.Lib{suffix}" and len(parsed.get_all("Requires-Dist")) == 2
    assert parsed.get_all("Version") == [str(wheel.name.version)]
    assert wheel.dist_info == f"{wheel.name.distribution}-{wheel.name.version}.dist-info"
    assert wheel.name.version.public == Version(version).public and parsed["Version"].endswith(local)
    assert set(version.partition("+")[2].split(".")) - {""} <= set(
        (wheel.name.version.local or "").split(".")
    )
