"""A matrix as people save and mistype it."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matrices import cell, matrix, plan, problem, refusal

from wheelforge.matrix.load import load_plan
from wheelforge.matrix.model import Matrix
from wheelforge.matrix.problems import MatrixError
from wheelforge.support.errors import InputError

CLEAN = "cuda: [12.9, 13.0]\npython: [3.10, 3.12]\nsm: [80, 90a, 120+ptx]\nenv: {A: é}\n"
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16 le": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16 be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "no last newline": CLEAN.rstrip(),
    "comments": "# a\n" + CLEAN.replace("\n", "  # b\n\n"),
    "markers": f"%YAML 1.2\n---\n{CLEAN}...\n",
    "empty second document": f"---\n{CLEAN}---\n",
    "tags": CLEAN.replace("12.9", "cu129").replace("3.12", "cp312").replace("3.10", "!!str 3.10"),
    "patch releases": CLEAN.replace("12.9", "12.9.1").replace("3.12", "3.12.4"),
    "letter case": CLEAN.replace("90a, 120+ptx", "SM_90A, 12.0+PTX"),
    "pasted": CLEAN.replace("[80, 90a, 120+ptx]", '"12.0+PTX;8.0 9.0a,"'),
    "json": '{"cuda": ["12.9", 13.0], "python": ["3.10", 3.12], "sm": [80, "90a", "120+ptx"],'
    ' "env": {"A": "é"}}',
    "anchors": "x-sm: &old [80, 90a]\nx-all: &all {cuda: [12.9, 13.0], python: 3.9, env: {A: é}}\n"
    "python: [3.10, 3.12]\n<<: *all\nsm: [*old, 120+ptx]\n",
    "keys commented empty": CLEAN + "exclude:\nmodules:\ncheck:\noverrides:\nversion: 1\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_every_saved_form_gives_the_same_plan(form):
    assert plan(SAVED[form]) == plan(CLEAN)


def test_the_file_is_found_and_the_project_is_relative_to_it(tmp_path, monkeypatch):
    folder = tmp_path / "mon projet é"
    (folder / "src é").mkdir(parents=True)
    (folder / "matrix.yml").write_text(matrix(project="src é"), "utf-8")
    assert load_plan(folder / "matrix.yml").project == folder / "src é"
    monkeypatch.chdir(folder)
    assert (load_plan(None).project, load_plan(None).warnings) == (folder / "src é", ())
    (folder / "matrix.yaml").write_text(matrix())
    with pytest.raises(InputError, match="both"):
        load_plan(None)
    with pytest.raises(InputError, match="wheelforge init"):
        load_plan(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        load_plan(tmp_path / "other.yaml")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("cuda: 12.9\npython: 3.12\nsm:\n\t- 80\n", 4, "tab"),
        (matrix() + "cuda: 13.0\n", 4, "first given in line 1"),
        (matrix(python=None, pyhton="3.12"), 3, "Did you mean python?"),
        (matrix() + "nvcc_flags: -O3\n", 4, "Did you mean nvcc-flags?"),
        (matrix(sm="[{sm: 80, when: {cdua: 12.9}}]"), 3, "Did you mean cuda?"),
        (matrix(python="[]"), 2, "python is empty"),
        (matrix(cuda=""), 1, "cuda is empty"),
        (matrix(sm=""), 3, "sm is empty"),
        (matrix(sm="{}"), 3, "sm is empty"),
        (matrix(sm="{a: []}"), 3, "a is empty"),
        (matrix(torch="[]"), 4, "torch is empty"),
        (matrix(python=None), 1, "'python' is missing"),
        (matrix(sm=None), 1, "'sm' is missing"),
        (matrix(python="3.1"), 2, "3.10"),
        (matrix(python="3.12t"), 2, "3.13t"),
        (matrix(cuda="13"), 1, "major and minor"),
        (matrix(cuda="12.7"), 1, "12.6 or 12.8"),
        (matrix(cuda="11.8"), 1, "needs an image"),
        (matrix(sm="[90f]"), 3, "no CUDA release compiles sm_90f"),
        (matrix(sm="[H100]"), 3, "gpus"),
        (matrix(sm="[100, 100f]"), 3, "together"),
        (matrix(sm="{sm: 120, when: {cuda: 12.9}}"), 3, "brackets"),
        (matrix(sm="{a/b: 80}"), 3, "SM set"),
        (matrix(sm="{a-b: 80, A_B: 90}"), 3, "one label"),
        (matrix(sm='[{sm: 80, when: {cuda: "<12"}}]'), 3, "no target"),
        (matrix(exclude="{sm: 80}"), 4, "no SM set named"),
        (matrix(exclude="{torch: 2.8}"), 4, "no torch axis"),
        (matrix(exclude="[{}]"), 4, "condition is empty"),
        (matrix(exclude="{cuda: 12}"), 4, "every cell is left out"),
        (matrix(exclude="{cuda: >=13}"), 4, "quotes"),
        (matrix(exclude="{cuda: !=12.9 }"), 4, "quotes"),
        (matrix(exclude='{cuda: ">=12.9.1"}'), 4, "patch"),
        (matrix(exclude='{cuda: "=>12.8"}'), 4, "not a version range"),
        (matrix(overrides="[{network: true}]"), 4, "'when' is missing"),
        (matrix(env="{A: {sm}}"), 4, "quotes"),
        (matrix(env="[A=1]"), 4, "NAME: VALUE"),
        (matrix(env='{A: "\\0"}'), 4, "NUL"),
        (matrix(pass_env="[A=1]"), 4, "name of a variable"),
        (matrix(nvcc_flags="-arch=sm_80"), 4, "under sm"),
        (matrix(timeout="90"), 4, "90m"),
        (matrix(job_memory="4"), 4, "unit"),
        (matrix(libraries="cublass"), 4, "Did you mean cublas?"),
        (matrix(image="--privileged"), 4, "image"),
        (matrix(image_cuda="true"), 4, "no image"),
        (matrix(build_requires="numpy scipy"), 4, "not a requirement"),
        (matrix(check='{allow: {kernels: k, gpus: "<80", why: w}}'), 4, "with a dot"),
        (matrix(check="{allow: {kernels: k}}"), 4, "'why' is missing"),
        (matrix(version="2", new_key="1"), 4, "Upgrade"),
        (matrix() + "---\ncuda: 13.0\n", 5, "second YAML document"),
        (matrix(env="{A: é}").encode("latin-1"), 4, "UTF-8"),
        (matrix(env="{A: \x1b}"), 4, "not allowed"),
        (matrix(env="\n  A:\xa0b"), 5, "no-break space"),
        (matrix(cuda="\u201c12.9\u201d"), 1, "quotation mark"),
        (f"```yaml\n{matrix()}```\n", 1, "Markdown"),
        ("", 1, "empty"),
        ("- cuda\n", 1, "no keys"),
    ],
)
def test_one_mistake_gets_one_message_at_its_line(text, line, words):
    (found,) = refusal(text).problems
    assert found.line == line
    assert words in str(found)
    assert found.hint


def test_errors_of_spelling_and_of_meaning_come_at_once():
    text = matrix(
        cuda="[12.6, 12.7]", python="3.1", sm='[native, "80 120"]', label="nome", env='{A: "{smm}"}'
    )
    places = [(found.line, found.column) for found in refusal(text).problems]
    assert places == [(1, 14), (2, 9), (3, 6), (3, 18), (4, 8), (5, 10)]


def test_an_unreadable_entry_causes_no_further_errors():
    assert "not a target" in problem(sm="[80, 9O]", gpus="[9.0]").message


def test_a_password_stays_out_of_messages():
    assert "hunter2" not in str(refusal(matrix(test_requires="['a b @ https://me:hunter2@host/a.whl']")))


def test_sizes_and_times():
    only = cell(timeout="1h 30min", job_memory="1.5 GiB", check="{max-size: 100MB}")
    assert (only.timeout, only.job_memory, only.policy.max_size) == (5400, 3 * 2**29, 10**8)


KEYS = st.sampled_from(
    [*Matrix.known_keys(), "when", "files", "supports", "split", "allow", "gpu", "to", "<<"]
)
WORDS = st.sampled_from(
    ["12.9", "3.12", "80", "90a+x", "8.7", "2.11", "'>=12'", "true", "split", "a", "~", "''"]
)
VALUES = st.recursive(
    WORDS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.lists(st.tuples(KEYS, inner).map(": ".join), max_size=3).map(
            lambda pairs: f"{{{', '.join(pairs)}}}"
        )
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_shape_gives_a_plan_or_a_matrix_error(keys):
    with contextlib.suppress(MatrixError):
        assert all(each.targets and each.build_specs for each in plan(matrix(**keys)).cells)
