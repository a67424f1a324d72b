"""Make report.png, the README's picture of a check: `python docs/report_picture.py`.

It compiles a small library with the tests' nvcc, and photographs the HTML report with Chromium.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent / "tests"))
from check_samples import compiled, kernel, linked, make_wheel  # noqa: E402

GPUS = "T4, A100, RTX 4090, H100, B200"


def sample_wheel(folder):
    """Make a wheel in which one source file was compiled for sm_80 alone."""
    complete = compiled("".join(map(kernel, ["attention", "rms_norm", "softmax"])), "75 80 90 100")
    lagging = compiled(kernel("int4_gemm"), "80")
    return make_wheel(folder, {"my_lib/_C.so": linked(complete, lagging)}, version="1.0+cu129")


def main():
    with tempfile.TemporaryDirectory() as folder:
        check = ["wheelforge", "check", sample_wheel(folder), "--gpu", GPUS, "--format", "html"]
        report = subprocess.run([sys.executable, "-m", *check], stdout=subprocess.PIPE, encoding="utf-8")
    assert report.returncode == 1, "the sample should fail its check"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 960, "height": 400})
        page.set_content(report.stdout)
        page.screenshot(path=DOCS / "report.png", full_page=True)


if __name__ == "__main__":
    main()
