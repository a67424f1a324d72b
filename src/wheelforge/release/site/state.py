"""The list of wheels from which every page of the site is written."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

import pydantic
from packaging.utils import parse_sdist_filename
from packaging.version import Version

from wheelforge.support import versioned
from wheelforge.support.errors import InputError
from wheelforge.wheel.name import WheelName, project_of
from wheelforge.wheel.runtime.choice import CPU
from wheelforge.wheel.sdist import SDIST_SUFFIX
from wheelforge.wheelhouse.folder import is_url

# A list may come from the web, and these end up in paths and in a command that people paste.
_Word = Annotated[str, pydantic.Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
_Cuda = Annotated[str, pydantic.Field(pattern=r"^([0-9]+\.[0-9]+|cpu)$")]
_Gpu = Annotated[str, pydantic.Field(pattern=r"^([3-9]|1[0-9])\.[0-9]$")]
_Sha256 = Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]{64}$")]
_Time = Annotated[
    pydantic.AwareDatetime,
    pydantic.Field(ge=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC)),
]


def cuda_tag(cuda: str) -> str:
    """Turn `12.9` into `cu129`. `cpu` stays."""
    return cuda if cuda == CPU else "cu" + cuda.replace(".", "")


class Support(pydantic.BaseModel, frozen=True):
    """How a wheel runs on one GPU, and the oldest driver that it needs there."""

    verdict: Literal["native", "jit", "partial"]
    driver: int | None


class Listing(pydantic.BaseModel, frozen=True):
    """What the site knows of any file that it lists."""

    file: str
    url: str
    """An http(s) URL, or a quoted path below the site's root."""
    sha256: _Sha256
    size: int
    requires_python: str | None
    upload_time: _Time | None = None
    """When a site first listed this content. Older lists lack it."""

    @pydantic.field_validator("url")
    @classmethod
    def _is_web_or_below_the_root(cls, url: str) -> str:
        if is_url(url):
            return url
        folders = unquote(url).split("/")
        if urlsplit(url).scheme or "" in folders or ".." in folders:
            raise ValueError("neither an http(s) URL nor a path below the index")
        return url

    def with_first_time_of(self, listings: Iterable["Listing"]) -> Self:
        """Return a copy with the earliest upload time that these listings have."""
        times = [listing.upload_time for listing in listings if listing.upload_time]
        return self.model_copy(update={"upload_time": min(times, default=None)})

    @property
    def project(self) -> str:
        return project_of(self.file)

    @property
    def version(self) -> Version:
        return Version(self.file.removesuffix(SDIST_SUFFIX).split("-")[1])

    @property
    def link(self) -> str:
        """The file's URL as seen from a project's page, which is two folders below the root."""
        return self.url if is_url(self.url) else f"../../{self.url}"

    @property
    def upload_time_text(self) -> str | None:
        return f"{self.upload_time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if self.upload_time else None


class SdistListing(Listing, frozen=True):
    """An sdist. It is in the channel `source`, and in each other that has a wheel of its release."""

    @pydantic.field_validator("file")
    @classmethod
    def _names_an_sdist(cls, file: str) -> str:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_]*-[a-z0-9.+!]+\.tar\.gz", file):
            raise ValueError("not an sdist's name")
        parse_sdist_filename(file)
        return file


class WheelListing(Listing, frozen=True):
    """All that the site knows of one wheel."""

    metadata_sha256: _Sha256
    cuda: _Cuda
    torch: _Word | None
    stable_torch: list[_Word] = []
    """For a wheel on torch's stable ABI, the versions that it was tested with. It has no `torch` then."""
    sm_set: _Word
    platform: _Word
    pythons: list[_Word]
    gpus: dict[_Gpu, Support]
    bundle: list[Literal["cuda", "torch"]] = []
    """The axes that a bundle merges. `cuda` and `torch` are then those of its last build."""
    builds: list[tuple[_Cuda, _Word | None]] = []
    """The CUDA and torch of each of a bundle's builds."""
    build_gpus: list[dict[_Gpu, Support]] = []
    """For each of `builds`, what `gpus` comes to beside that build's torch or extra. Older lists lack it."""
    extras: list[_Word] = []
    """A bundle's extras that install NVIDIA's libraries, such as `cu12`."""
    variant: dict[_Word, list[_Word]] | None = None
    """The properties of a wheel variant."""

    @pydantic.field_validator("file")
    @classmethod
    def _names_a_wheel(cls, file: str) -> str:
        try:
            if WheelName.parse(file).distribution[0].isalnum():
                return file
        except InputError:
            pass
        raise ValueError("not a wheel's name")

    @property
    def name(self) -> WheelName:
        return WheelName.parse(self.file)

    @property
    def channel(self) -> str:
        """The folder that installers are pointed at: `cu129`, `cu130-torch2.11-datacenter`, `bundle`."""
        if self.variant is not None:
            words = ["variants"]
        elif "cuda" in self.bundle:
            words = ["bundle"]
        else:
            words = [cuda_tag(self.cuda)]
        if self.torch and "torch" not in self.bundle:
            words.append(f"torch{self.torch}")
        if self.sm_set != "default" and self.variant is None:
            words.append(self.sm_set)
        return "-".join(words)


class SiteState(pydantic.BaseModel, frozen=True):
    """The stored list of a site's wheels."""

    version: Literal[1]
    wheels: list[WheelListing]
    sdists: list[SdistListing] = []


def parse_state(data: bytes, place: str) -> list[WheelListing]:
    """Read the wheels of a site's list."""
    return wheels_among(parse_all(data, place))


def parse_all(data: bytes, place: str) -> list[Listing]:
    """Read the sdists as well as the wheels."""
    state = versioned.parse(SiteState, data, place, "an index's list of wheels")
    return [*state.wheels, *state.sdists]


def wheels_among(listings: Iterable[Listing]) -> list[WheelListing]:
    return [listing for listing in listings if isinstance(listing, WheelListing)]


def sdists_among(listings: Iterable[Listing]) -> list[SdistListing]:
    return [listing for listing in listings if isinstance(listing, SdistListing)]


def dump_state(listings: Sequence[Listing]) -> bytes:
    state = SiteState(version=1, wheels=wheels_among(listings), sdists=sdists_among(listings))
    return state.model_dump_json(indent=1, exclude_defaults=True).encode() + b"\n"


def merge_listings(listings: Iterable[Listing]) -> list[Listing]:
    """Keep one listing for each file name. A later one may move a file, but not change content or time."""
    by_file: dict[str, Listing] = {}
    for listing in listings:
        earlier = by_file.get(listing.file)
        if earlier and earlier.sha256 != listing.sha256:
            raise InputError(
                f"{listing.file} is already listed with other content, and lock files may hold its hash.\n"
                "Release a new version, or pass --force to replace it"
            )
        by_file[listing.file] = listing.with_first_time_of([listing, earlier or listing])
    return sorted(by_file.values(), key=lambda listing: (listing.project, listing.version, listing.file))
