"""Known ways in which a build or a test fails: their signs in the log, and the fix. The first match wins."""

import re
from dataclasses import dataclass
from functools import cached_property

from wheelforge.cuda import removed
from wheelforge.cuda.libraries import LIBRARIES, Library
from wheelforge.project.init.needs import BUILD_TOOLS, CONDA_PACKAGES


@dataclass(frozen=True)
class KnownCause:
    signs: tuple[str, ...]
    """Regular expressions, of which any one shows it. Each starts with plain text, for speed."""
    advice: str
    """A template, filled from the sign's named groups."""
    survivable: bool = False
    """Builds often go on after it, so it is not blamed for an error of the compiler."""

    def advice_for(self, line: str) -> str | None:
        """Return the advice if this line of a log shows the cause."""
        for pattern in self._patterns:
            if found := pattern.search(line):
                return found.expand(self.advice)
        return None

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(sign) for sign in self.signs]


DISK_FULL = KnownCause(
    (r"No space left on device", r"Disk quota exceeded"),
    "The disk is full. Free some space (`wheelforge cache` shows what it holds), or point WHEELFORGE_CACHE "
    "at a larger disk. Docker keeps a container's files on its own disk.",
)
_TERABYTES = r" allocating [0-9]{13}"
OUT_OF_MEMORY = KnownCause(
    (
        r"Killed(?: signal terminated program|\s\s|$)",
        r"died due to signal 9",
        r"\[code=(?:137|143|-9)\b",
        r"\] Error (?:137|143|-9)\b",
        r"exit (?:code|status):? (?:137|143|-9)\b",
        r"virtual memory exhausted",
        rf": (?<!CUDA error: )(?<!LLVM ERROR: )out of memory(?!{_TERABYTES})",
        r"Memory allocation failure",
        r"Cannot allocate memory",
    ),
    "The compiler was killed, most likely for lack of memory: jobs times nvcc threads need more than there "
    "is. State what one compiler process needs, as in `job-memory: 8 GiB`, and fewer run at once.",
)
ALLOCATION_REFUSED = KnownCause(
    (
        r"instance of 'std::bad_alloc'",
        r"what\(\): +std::bad_alloc",
        r"LLVM ERROR: out of memory",  # cicc's words for the same.
        rf": out of memory{_TERABYTES}",
    ),
    "A program of the build was refused memory, which fewer jobs would not change: a machine that is short "
    "of memory kills it instead. Look for a limit such as `ulimit -v`, a huge array or template in this "
    "file, or a bug in the compiler, which another CUDA version may not have.",
)
NO_DEVICE_LINK = KnownCause(
    (
        r"undefined symbol: (?:__cudaRegisterLinkedBinary|__fatbinwrap)_",
        r"undefined reference to .(?:__cudaRegisterLinkedBinary|__fatbinwrap)_",
    ),
    "Device code was compiled with `-rdc=true` or `-dc`, but never device-linked. Drop that flag, or add the "
    "step: link the output of `nvcc -dlink` too, set CUDA_RESOLVE_DEVICE_SYMBOLS in CMake, or pass "
    "`dlink=True` to torch's CUDAExtension.",
)
TEMPLATE_IN_ANOTHER_FILE = KnownCause(
    # Such a kernel's stub is hidden. The name is that of a template which returns nothing.
    (r"hidden symbol .(?:_Z\w+I\w+Ev|void \S+<).* isn't defined",),
    "A kernel template may be launched from another file than the one that instantiates it, which CUDA 13 no "
    "longer links. Add `nvcc-flags: [-static-global-template-stub=false]` (CUDA 12.8 or later).",
)
NATIVE = KnownCause(
    (
        r'CUDA_ARCHITECTURES is set to "native"',
        r"Unsupported gpu architecture '(?:compute|sm)_native'",
        r"Cannot find valid GPU for '-arch=native'",
    ),
    "The project forces the architecture `native` in a way that wheelforge does not see. Add "
    '`cmake-defines: {CMAKE_CUDA_ARCHITECTURES: "{sm_cmake}"}`, or take `native` out with a patch.',
    survivable=True,
)


def _missing_library(library: Library) -> KnownCause:
    linked = rf"(?i:{library.name})(?:Lt)?"
    return KnownCause(
        (
            *_missing_header(rf"{library.headers}\.h"),
            rf"cannot find -l{linked}\b",
            rf"  CUDA::{linked}$",
        ),
        f"The project uses a CUDA library that is not in the toolchain. Add `libraries: [{library.name}]`.",
    )


def _missing_static_library(library: Library) -> KnownCause:
    linked = rf"(?i:{library.name})\w*_static\w*"
    return KnownCause(
        (rf"cannot find -l{linked}", rf"  CUDA::{linked}$"),
        f"The project links a static CUDA library that is not in the toolchain. Add `libraries: "
        f"[{library.name}]` and `packages: [{library.conda_static}]`.",
    )


def _missing_header(path: str) -> tuple[str, ...]:
    """Return the signs of a missing header in gcc's and nvcc's words. `path` is a regular expression."""
    return rf"error: {path}: No such file", rf'cannot open source file "{path}"'


def _missing_package(spec: str, header_start: str, cmake_name: str) -> KnownCause:
    return KnownCause(
        (
            *_missing_header(rf"{re.escape(header_start)}\S*"),
            rf"^ +Could NOT find {cmake_name} ",  # Not indented, it is about an optional one.
            rf'provided by "{cmake_name}" with',
        ),
        f'The project needs a library that is not in the toolchain. Add `packages: ["{spec}"]`.',
        survivable=True,
    )


def _missing_module(module: str, requirement: str) -> KnownCause:
    """Return the cause for a missing module whose package is known."""
    key = "build-overrides" if "<" in requirement else "build-requires"
    entry = requirement if requirement == module else f'"{requirement}"'
    return KnownCause(
        (rf"ModuleNotFoundError: No module named '{module}'",),
        f"The build needs {module}, which the project does not declare. Add `{key}: [{entry}]`.",
        survivable=True,
    )


# Names that other headers of the C++ library used to bring along.
_ONCE_INCLUDED = (
    r"(?:u?int(?:_fast|_least)?(?:[0-9]+|ptr|max)_t|U?INT[0-9]+_MAX|numeric_limits|runtime_error)"
)
_UPWARDS = r"""(?P<path>(?:[^'"\n]*/)?\.\./[^'"\s]*)"""

CAUSES = (
    DISK_FULL,
    OUT_OF_MEMORY,
    ALLOCATION_REFUSED,
    KnownCause(
        (r'exec: "[^"]*/enter": .*no such file or directory',),
        "The container's mounts are empty: the Docker engine does not see wheelforge's cache folder, as when "
        "wheelforge itself runs in a container. Set WHEELFORGE_CACHE to a folder that has the same path on "
        "the engine's host, or use --engine local.",
    ),
    NO_DEVICE_LINK,
    TEMPLATE_IN_ANOTHER_FILE,
    KnownCause(
        (r"error: texture is not a template",),
        "The source uses texture references, which CUDA 12 removed. Patch it to use texture objects.",
        survivable=True,
    ),
    KnownCause(
        (
            rf"error: (?:identifier )?.(?P<name>{removed.FUNCTIONS}). (?:is undefined|was not declared)",
            rf"cudaDeviceProp.}}? has no member (?:named )?.(?P<name>{removed.DEVICE_PROPERTIES})\b",
            rf'namespace "(?:thrust|cub)\S* has no member "(?P<name>{removed.THRUST}|{removed.CUB})"',
        ),
        r"The source uses \g<name>, which CUDA 13 removed. Keep the matrix's `cuda` at 12.9 or earlier, or "
        "replace it with a patch.",
        survivable=True,
    ),
    KnownCause(
        (r"error:? (?:#error )?(?P<name>Thrust|CUB|libcu\+\+) requires at least C\+\+ ?17",),
        r"This CUDA's \g<name> needs C++17, and the project asks for an older standard. Keep the matrix's "
        "`cuda` at 12.9 or earlier, or raise the standard with a patch.",
        survivable=True,
    ),
    KnownCause(
        (
            rf"error: .(?:std::)?{_ONCE_INCLUDED}. (?:in namespace .std. )?"
            r"(?:does not name a (?:template )?type|has not been declared|was not declared"
            r"|is not a member of .std)",
            rf'error: (?:namespace "std" has no member|identifier) "{_ONCE_INCLUDED}"',
        ),
        "The source lacks an #include, such as <cstdint>, which older versions of gcc did not need. Add it "
        "with a patch, or choose an older compiler in the matrix, as in `gcc: 12`.",
        survivable=True,
    ),
    KnownCause(
        (r"error: .* \[-Wtemplate-body\]",),
        "gcc 15 refuses a mistake in a template that is never used, as in older versions of CUTLASS. Choose "
        "an older compiler in the matrix: `gcc: 14`.",
        survivable=True,
    ),
    KnownCause(
        (r"failed to find a workspace root", r"failed to load manifest for (?:dependency|workspace member)"),
        "The project is a member of a Cargo workspace, but only the project's own folder is copied. Name the "
        "workspace: `project: {path: WORKSPACE, subdirectory: FOLDER}`.",
    ),
    KnownCause(
        (
            r"Cargo metadata failed\. Do you have cargo",
            r"rustc, the rust compiler,? is not installed",
            r"Cargo, the Rust package manager, is not installed",
            r"Rust not found, installing into a temporary",
            r"can't find Rust compiler",
            r"No matching distribution found for puccinialin",
            r"No such file or directory: '(?:cargo|rustc)'",
            r"(?:cargo|rustc): (?:command )?not found",
        ),
        "The project needs Rust, which is not in the toolchain. Add `packages: [rust]`, and `network: true` "
        "so that Cargo can download its crates.",
        survivable=True,
    ),
    KnownCause(
        (r"relocation truncated to fit", r"relocation R_\w+ out of range", r"PC-relative offset overflow"),
        "The library has grown past the 2 GB that the linker can address. Compress its device code with "
        "`nvcc-flags: [--compress-mode=size]` (CUDA 12.8 or later), or build one library for each group of "
        "targets with `layout: {split: [[80, 86], [90]]}`.",
    ),
    NATIVE,
    KnownCause(
        (
            r"Found no NVIDIA driver on your system",
            r"No CUDA GPUs are available",
            r"Error: Unexpected error from cudaGetDeviceCount",
            r"Error: The NVIDIA driver on your system is too old",
        ),
        "The project uses a GPU while it builds, but a build is only told of one. To tell it of none, "
        'add `env: {WHEELFORGE_GPUS: ""}`; torch then takes the targets from TORCH_CUDA_ARCH_LIST.',
        survivable=True,
    ),
    KnownCause(
        (
            r"Unsupported gpu architecture '(?P<target>\w+)'",
            r"Value '(?P<target>\w+)' is not defined for option 'gpu-architecture'",
        ),
        r"The build asked for \g<target>, which this cell's CUDA does not know: the project fixes its own "
        "target list. To build for the matrix's targets, add `force-targets: true`.",
    ),
    KnownCause(
        (r"Unknown CUDA arch \((?P<target>[\w.+]+)\)",),
        r"The build asked for \g<target>, which this cell's torch does not know. Take it out of `sm`, or "
        "choose another `torch`.",
    ),
    KnownCause(
        (r"because of the presence of too-recent versioned symbols",),
        "A library that the wheel links needs a newer glibc or C++ runtime than manylinux_2_28 has. "
        "conda-forge's C++ libraries often do: link such a one of `packages` statically, or use its headers "
        "alone.",
    ),
    KnownCause(
        _missing_header(r"(?P<name>cuda_profiler_api|cudaProfiler|nvml)\.h"),
        r"\g<name>.h is among the toolkit's extras, which the lock does not pin. Build once without "
        "--locked, and commit the lock.",
    ),
    KnownCause(
        (r"unsupported GNU version", r"is greater than the maximum required version by CUDA"),
        "This gcc is too new for the cell's CUDA. Remove any CC, CXX, CUDAHOSTCXX or `-ccbin` that the "
        "project or `env` sets, or use an `image` whose gcc fits.",
    ),
    KnownCause(
        (r"The detected CUDA version \((?P<cuda>[0-9.]+)\) mismatches the version that was used to compile",),
        r"The torch in the build was made for another major version than CUDA \g<cuda>. Name torch on the "
        "matrix's `torch` axis, which fetches the build that fits each cell.",
    ),
    *(_missing_static_library(library) for library in LIBRARIES.values() if library.conda_static),
    KnownCause(
        (r"cannot find -lculibos\b", r"  CUDA::culibos$"),
        "The project links culibos, which CUDA 13 ships on its own. Keep the matrix's `cuda` at 12.9 or "
        "earlier, or add `build-requires: [nvidia-cuda-culibos==13.0.*]` and `cmake-defines: "
        '{CUDA_culibos_LIBRARY: "{site_packages}/nvidia/cu13/lib/libculibos.a"}`.',
    ),
    *(_missing_library(library) for library in LIBRARIES.values() if library.headers),
    KnownCause(
        (r"ModuleNotFoundError: No module named 'torch'", r'provided by "Torch"'),
        "The project needs torch to build. Add a `torch` axis to the matrix, as in `torch: 2.11`.",
        survivable=True,
    ),
    KnownCause(
        (
            r"Temporary failure in name resolution",
            r"Name or service not known",
            r"Network is unreachable",
            r"Could(?: not|n't) resolve host",
            r"failed to lookup address",
            r"java\.net\.UnknownHostException",
            r"Tunnel connection failed",
            r"CONNECT tunnel failed",
            r"Each download failed",  # CMake's FetchContent and ExternalProject
        ),
        "The build tried to use the network, which its container does not have by default. Name Python "
        "packages under `build-requires`, which are fetched beforehand; for anything else set `network: "
        "true`.",
        survivable=True,
    ),
    *(_missing_module(module, name) for module, name in BUILD_TOOLS.items()),
    KnownCause(
        (r"No matching distribution found for (?P<name>[\w.-]+)",),
        r"The build asked pip for \g<name>. Add it to `[build-system] requires`, or to the matrix: "
        r"`build-requires: [\g<name>]`.",
        survivable=True,
    ),
    KnownCause(
        (
            r"ModuleNotFoundError: No module named '(?P<name>\w+)'",
            r"BackendUnavailable: Cannot import '(?P<name>\w+)",
        ),
        r"The build imports \g<name>, which the project does not declare. Look up in the project's documents "
        "which package provides it: one of the same name may be a stranger's. Add that to `build-requires`, "
        "and to `indexes` if it has an index of its own.",
        survivable=True,
    ),
    KnownCause(
        (
            *_missing_header(_UPWARDS),
            rf"No such file or directory: '{_UPWARDS}'",
            rf'given source "{_UPWARDS}"',  # CMake's add_subdirectory
            rf"ninja: error: '{_UPWARDS}', needed by",
            rf"No rule to make target '{_UPWARDS}'",
        ),
        r"The build reaches for \g<path>, but only the project's own folder is copied. If the project is "
        "part of a larger tree, name that tree: `project: {path: TREE, subdirectory: FOLDER}`.",
        survivable=True,
    ),
    *(_missing_package(*row) for row in CONDA_PACKAGES),
    KnownCause(
        (
            *_missing_header(r"(?P<name>\S+\.(?:h|hh|hpp|hxx|cuh))"),
            r"cannot find (?P<name>-l[\w+.-]+)",
            r'provided by "(?P<name>[\w+.-]+)" with',
            r'ERROR: Dependency "(?P<name>[\w+.-]+)" not found',
        ),
        r"The build cannot find \g<name>. If that belongs to another library, add the conda-forge package "
        "that has it: `packages: [NAME]`.",
        survivable=True,
    ),
)

# How torch, CUDA's runtime and driver, Triton and NVML say that there is no GPU.
_NO_GPU = (
    r"Found no NVIDIA driver",
    r"No CUDA GPUs are available",
    r"CUDA driver is a stub library",
    r"CUDA driver version is insufficient",
    r"no CUDA-capable device",
    r"cudaError(?:StubLibrary|InsufficientDriver|NoDevice)",
    r"CUDA_ERROR_(?:STUB_LIBRARY|NO_DEVICE)",
    r"0 active drivers",
    r"NVML Shared Library Not Found",
    r"libnvidia-ml\.so\S* cannot open",
)
SKIP_IMPORT = (
    "list the modules that need none under `imports` in the matrix, or skip all with `imports: []`. "
    "`wheelforge test` then tries the wheel on a machine with a GPU."
)
IMPORT_CAUSES = (
    NO_DEVICE_LINK,
    KnownCause(
        _NO_GPU, f"A module asks for a GPU as it is imported, and the import test has none: {SKIP_IMPORT}"
    ),
    KnownCause(
        (r"ModuleNotFoundError: No module named '(?P<name>[\w.]+)'",),
        r"Neither the wheel nor its requirements provide \g<name>. Add it to the wheel, or its package to "
        "the project's `dependencies`. For a project that is not yours, add that package to the matrix: "
        "`package: {dependencies: [NAME]}`.",
    ),
    KnownCause(
        (r"undefined symbol: (?P<name>\w+)",),
        r"A library uses \g<name>, which nothing that it links defines. A source file or a library is "
        "missing from its link.",
    ),
    KnownCause(
        (r": (?P<name>\S+): cannot open shared object file",),
        r"\g<name> is neither in the wheel nor supplied by its requirements.",
    ),
)
LOADER_CAUSES = (
    KnownCause(
        (r": invalid ELF header", r" was opened, which is of another build"),
        "Native code opens a library that differs between builds, past the wheel's loader. Link that "
        "library, or open it with ctypes or cffi. Otherwise take out `bundle` and the split layout.",
    ),
)
AUDIT_CAUSES = (
    KnownCause(
        (r"sh: (?:line )?[0-9]+: (?P<name>\S+): (?:command )?not found",),
        r"Add the package that provides \g<name> to cibuildwheel's `audit-requires`.",
    ),
)
TEST_CAUSES = (
    NO_DEVICE_LINK,
    KnownCause(
        _NO_GPU,
        "The test asks for a GPU, and has none here. Have it skip without one: `wheelforge test` runs the "
        "matrix's `test` again on a machine with a GPU.",
    ),
    KnownCause(
        (r"ModuleNotFoundError: No module named '(?P<name>\w+)'",),
        r"The test needs \g<name>. Add the package that provides it to `test-requires`.",
    ),
)
