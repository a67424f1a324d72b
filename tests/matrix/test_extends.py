"""`extends`, and the mapping under `project`."""

import pytest

from wheelforge.matrix.load import load_plan, without_bases
from wheelforge.matrix.problems import MatrixError
from wheelforge.plan.digest import settings_digest
from wheelforge.plan.source import PypiSource

AXES = "cuda: [12.6, 13.0]\npython: 3.12\nsm: 80\n"


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


def refusal(path):
    with pytest.raises(MatrixError) as raised:
        load_plan(path)
    return raised.value


def test_a_chain_plans_like_one_file(write):
    write("shared/root.yaml", AXES + "env: {A: root, B: root}\ncheck: {strict: true}\nlibraries: cublas")
    write("shared/base.yaml", "extends: root.yaml\nenv: {B: base, C: base}")
    child = "cuda: 13.0\nlibraries: cufft\n"
    extending = write("a.yaml", child + "extends: shared/base.yaml\nenv: {C: a}\ncheck: {require: k}")
    flat = child + "python: 3.12\nsm: 80\nenv: {A: root, B: base, C: a}\ncheck: {strict: true, require: k}"
    (cell,) = load_plan(extending).cells
    (expected,) = load_plan(write("flat.yaml", flat)).cells
    assert cell == expected
    assert settings_digest(cell) == settings_digest(expected)


def test_paths_start_at_their_own_file(write, tmp_path):
    base = "project: {git: repo, ref: v1, patches: fix.patch}\nbuild-requires: ['tool @ ./tool', numpy]"
    write("shared/base.yaml", AXES + base)
    plan = load_plan(write("farm/a.yaml", "extends: ../shared/base.yaml\nproject: {ref: 1.10}"))
    assert plan.source.patches == (tmp_path / "shared/fix.patch",)
    assert (plan.source.origin.url, plan.source.origin.ref) == ("../shared/repo", "1.10")
    assert plan.source.origin.address == str(tmp_path / "shared/repo")
    assert plan.cells[0].build_requires == ("tool @ ../shared/./tool", "numpy")


def test_another_origin_takes_nothing_from_the_bases_project(write):
    write("base.yaml", AXES + "project: {git: repo, ref: v1, subdirectory: x}")
    source = load_plan(write("a.yaml", "extends: base.yaml\nproject: {pypi: My_Ops == 1.0}")).source
    assert (source.origin, source.subdirectory) == (PypiSource("my-ops", "1.0"), "")


@pytest.mark.parametrize("wrong", ["sm: [80, 999x]", "sm: [80, 120]", "sm: [80", "\tsm: 80", "sms: 80"])
def test_an_error_names_the_file_that_holds_it(write, wrong):
    base = write("base.yaml", f"# shared\ncuda: 12.6\n{wrong}")
    problem = refusal(write("a.yaml", "extends: base.yaml\npython: 3.12")).problems[0]
    assert problem.path == base
    assert problem.line >= 3
    assert problem.source in (wrong, "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("extends: a.yaml", "cycle"),
        ("extends: b.yaml", "a.yaml extends .*b.yaml extends .*a.yaml"),
        ("extends: none.yaml", "none.yaml cannot be read"),
        ("extends: [b.yaml]", "one file"),
        ("project: {git: --upload-pack=x}", "not a git URL"),
        ("project: {git: 'ext::sh -c x'}", "not a git URL"),
        ("project: {git: 'ssh://-oProxyCommand=x/r'}", "not the plain URL"),
        ("project: {git: https://example.org/r@v1}", "as ref"),
        ("project: {git: r, ref: --all}", "not a branch"),
        ("project: {git: r, branch: main}", "Did you mean ref"),
        ("project: {git: r, pypi: a==1}", "both git and pypi"),
        ("project: {pypi: a==1, ref: v1}", "no git"),
        ("project: {pypi: a>=1}", "NAME==VERSION"),
        ("project: {subdirectory: a/../../b}", "outside the project's tree"),
        ("project: {subdirectory: /etc}", "outside the project's tree"),
    ],
)
def test_bad_input(write, line, message):
    write("b.yaml", "extends: a.yaml")
    with pytest.raises(MatrixError, match=message):
        load_plan(write("a.yaml", AXES + line))


@pytest.mark.parametrize(
    "url",
    ["https://me:s3cret@host/r", "https://me:s3cret/x@host/r", "me:s3cret@host/r", "https://host/r?t=s3cret"],
)
def test_an_error_shows_no_token(write, url):
    assert "s3cret" not in str(refusal(write("a.yaml", f"{AXES}project: {{git: '{url}', ref: -x}}")))


def test_a_base_is_no_matrix_unless_it_is_a_whole_one(write):
    files = [
        write("base.yaml", AXES),
        write("whole.yaml", "extends: base.yaml\nproject: {pypi: a==1}"),
        write("variant.yaml", "extends: whole.yaml\ncuda: 12.8"),
        write("broken.yaml", "extends: broken.yaml"),
    ]
    assert without_bases(files) == files[1:]
