"""A build that leaves its CUDA code out is told which switch turns it on."""

import pytest

pytestmark = pytest.mark.toolchain

SETUP = """
import os
from setuptools import Extension, setup

extensions = {extensions}
if os.getenv("TINY_WITH_CUDA", "0") == "1":
    extensions.append(Extension("tiny._cuda", ["k.cu"]))
setup(name="tiny", version="1.0", packages=["tiny"], ext_modules=extensions)
"""


@pytest.mark.parametrize(
    ("extensions", "code", "words"),
    [
        ('[Extension("tiny._C", ["module.cpp"])]', 1, "failed its check"),
        pytest.param("[]", 4, "it compiled nothing", marks=pytest.mark.slow),
    ],
)
def test_the_message_has_the_line_to_add(tiny, extensions, code, words):
    tiny.write("setup.py", SETUP.format(extensions=extensions))
    run = tiny.build()
    assert (run.code, tiny.wheels) == (code, [])
    assert words in run.cell["message"]
    assert 'env: {TINY_WITH_CUDA: "1"}' in run.cell["message"]
