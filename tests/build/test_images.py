"""`image:`, on images made here."""

import contextlib
import io
import tarfile
import tempfile
import uuid

import pytest
import toolkit
from projects import MATRIX, member, tiny_project

import docker
from wheelforge.platform import build_platform

pytestmark = [pytest.mark.toolchain, pytest.mark.docker]
UNUSED = (
    "san.",
    "libnvptxcompiler",
    "/plugin/",
    "/share/",
    "/locale/",
    "nvdisasm",
    "lto1",
    "/cccl/",
    "libnvvm",
)


@contextlib.contextmanager
def image(client, lines, add=None):
    """It has a tag, since Docker removes an image without one together with its child."""
    tag = f"wheelforge-test:{uuid.uuid4().hex}"
    with tempfile.TemporaryFile() as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            text = "\n".join(lines).encode()
            entry = tarfile.TarInfo("Dockerfile")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text))
            if add:
                archive.add(
                    add, "cuda", filter=lambda file: None if any(w in file.name for w in UNUSED) else file
                )
        context.seek(0)
        client.images.build(fileobj=context, custom_context=True, tag=tag, network_mode="none", forcerm=True)
    try:
        yield tag
    finally:
        client.images.remove(tag)


@pytest.fixture(scope="module")
def base(tmp_path_factory, tiny_lock):
    """There is no registry to pull from, so the user's images start from ours."""
    tiny_project(tmp_path_factory.mktemp("base"), tiny_lock).run(
        "shell", "*", "--engine", "docker", "-c", ":"
    ).passed()
    client = docker.from_env(timeout=600)
    return client, client.images.list("wheelforge-builder")[0].tags[0]


@pytest.fixture(scope="module")
def with_cuda(base):
    client, tag = base
    gnu = f"/opt/cuda/bin/{build_platform().triplet}"
    # Its own gcc must give manylinux_2_28, as one in a manylinux image does.
    wrappers = [
        f"""printf '#!/bin/sh\\nexec {gnu}-{name} -static-libstdc++ "$@"\\n' > /usr/bin/{name}"""
        for name in ("gcc", "g++")
    ]
    lines = [
        f"FROM {tag}",
        "COPY cuda /opt/cuda",
        "ENV PATH=/opt/cuda/bin:/usr/bin",
        f"RUN {'; '.join(wrappers)}; chmod +x /usr/bin/gcc /usr/bin/g++",
    ]
    with image(client, lines, add=toolkit.prefix("13.0")) as made:
        yield made


def test_the_users_image_with_our_toolchain(base, tiny):
    client, tag = base
    with image(client, [f"FROM {tag}", "RUN echo from the image > /opt/gift"]) as made:
        tiny.write("matrix.yaml", f"{MATRIX}image: {made}\n")
        tiny.write(
            "pyproject.toml", '[tool.cibuildwheel]\nbefore-all = "cp /opt/gift {project}/tiny/gift.py"\n'
        )
        tiny.build(engine="docker").passed()
    assert member(tiny.wheels[0], "gift.py") == b"from the image\n"


def test_the_users_image_with_its_own_cuda(with_cuda, tiny):
    tiny.write("matrix.yaml", f"{MATRIX}image: {with_cuda}\nimage-cuda: true\n")
    tiny.setup(before="print('compiler:', subprocess.getoutput('nvcc --dryrun -c k.cu'))")
    run = tiny.build(engine="docker").passed()
    assert run.cell["check"]["gpus"]["8.0"]["verdict"] == "native"
    assert "_HERE_=/opt/cuda/bin" in next(tiny.cache.glob("logs/*/*.log")).read_text()


def test_an_image_whose_nvcc_does_not_fit_is_refused_before_compiling(with_cuda, tiny):
    tiny.write("matrix.yaml", f"{MATRIX.replace('13.0', '12.9')}image: {with_cuda}\nimage-cuda: true\n")
    run = tiny.build(engine="docker")
    assert run.code == 2
    assert "has CUDA 13.0, but the cell is for CUDA 12.9" in run.err
    assert "compiling" not in run.err


def test_an_image_whose_gcc_is_too_new_is_refused(base, with_cuda, tiny):
    with image(base[0], [f"FROM {with_cuda}", "RUN printf '#!/bin/sh\\necho 99\\n' > /usr/bin/gcc"]) as made:
        tiny.write("matrix.yaml", f"{MATRIX}image: {made}\nimage-cuda: true\n")
        run = tiny.build(engine="docker")
    assert run.code == 2
    assert "has gcc 99, but CUDA 13.0 takes gcc 15 at most" in run.err


def test_an_image_without_cuda_is_refused(base, tiny):
    tiny.write("matrix.yaml", f"{MATRIX}image: {base[1]}\nimage-cuda: true\n")
    run = tiny.build(engine="docker")
    assert run.code == 2
    assert "has no nvcc" in run.err
