"""What a seed decides about a tree."""

import random
from dataclasses import dataclass

TREES = 200
# Repeated for weight: CMake and Meson take longer.
BACKENDS = ("setuptools", "setuptools-scm", "setuptools-scm", "setuptools-scm", "scikit-build-core", "meson")
CHECKOUTS = ("clone", "detached", "shallow", "sparse", "work tree", "borrowed")
SDISTS = ("sdist", "unpacked sdist", "sdist in a checkout")
FORMS = (*CHECKOUTS, "git source", "folder", *SDISTS)
LAYOUTS = ("root", "root", "subfolder", "subdirectory")
TAGS = ("none", "light", "annotated", "behind")
FEATURES = (
    "submodule",
    "nested submodule",
    "empty submodule",
    "linked submodule",
    "inner links",
    "absolute link",
    "links in the checkout",
    "links outside",
    "lfs",
    "lfs pointers",
    "ignored files",
    "export-ignore",
    "crlf",
    "abbreviation",
    "edit",
    "addition",
    "deletion",
    "edit elsewhere",
)
# These make the version dirty, which would hide a copy that is dirty by mistake.
CHANGES = ("edit", "addition", "deletion", "edit elsewhere")
# A fetched tree gets no link to this machine, and none of the user's changes.
NOT_IN_A_GIT_SOURCE = {"absolute link", "links outside", "empty submodule", "abbreviation", "crlf", *CHANGES}


@dataclass(frozen=True)
class Recipe:
    backend: str
    form: str
    """How the project reaches the user."""
    layout: str = "root"
    tags: str = "behind"
    features: tuple[str, ...] = ()

    def __str__(self):
        return ", ".join((self.backend, self.form, self.layout, f"tags: {self.tags}", *self.features))


def generate(seed):
    chance = random.Random(seed)
    backend = chance.choice(BACKENDS)
    form = chance.choice(FORMS)
    layout = chance.choice(LAYOUTS)
    features = {name for name in FEATURES if chance.random() < (0.1 if name in CHANGES else 0.3)}
    if form in SDISTS and backend == "meson":
        form = "folder"  # `meson dist` takes seconds, and its archive is such a folder.
    if form == "git source":
        features -= NOT_IN_A_GIT_SOURCE
        layout = layout.replace("subfolder", "subdirectory")
    if form in SDISTS:
        features -= {"absolute link", "links outside"}
        layout = "root"
    if form == "sparse":
        features.discard("lfs pointers")  # `git lfs pull` of git-lfs 3.3 fails in a blobless clone.
    if form not in CHECKOUTS:
        features -= {"lfs pointers", *CHANGES}
    return Recipe(backend, form, layout, chance.choice(TAGS), tuple(sorted(features)))
