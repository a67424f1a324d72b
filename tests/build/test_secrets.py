"""A value of `pass-env` that reaches the compilers is in nothing that a build leaves."""

import pytest
import zstandard
from projects import KERNEL, MATRIX

SECRET = r"hunter2\swordfish"
PRINT_AND_COMPILE = r"""
token = os.environ["TOKEN"]
print([token])
folder = os.path.join(os.environ["TMPDIR"], os.environ["OTHER"])
os.mkdir(folder)
open(f"{folder}/extra.c", "w").write(f"#warning {token}\n")
subprocess.check_call(["gcc", "-c", f"{folder}/extra.c", "-o", "extra.o"])
nvcc_flags.append("-DWORDS=" + os.environ["OTHER"])
"""


@pytest.mark.toolchain
def test_no_log_report_profile_manifest_or_export_has_it(tiny, tmp_path):
    tiny.write("matrix.yaml", MATRIX + "pass-env: [TOKEN, OTHER]\n")
    tiny.write("k.cu", KERNEL + "__global__ void warn() { int WORDS; }\n")
    tiny.setup(before=PRINT_AND_COMPILE)
    tiny.env = {"TOKEN": SECRET, "OTHER": "letmein42"}
    run = tiny.build("--profile", "-v").passed()
    tiny.run("cache", "export", tmp_path / "export").passed()
    frame = (tmp_path / "export").read_bytes().partition(b"\n")[2]
    texts = {"report": (run.out + run.err).encode()}
    texts["export"] = zstandard.ZstdDecompressor().decompressobj().decompress(frame)
    for file in (
        *tiny.cache.glob("logs/*/*"),
        *tiny.cache.glob("profiles/*"),
        *tiny.wheelhouse.glob("*.json"),
    ):
        texts[file.name] = file.read_bytes()
    assert b"never referenced" in texts["export"]
    assert b"extra.c" in texts["trace.json"]
    assert [name for name, text in texts.items() if b"wordfish" in text or b"letmein" in text] == []
