"""What a distribution's Python code does to have Windows find a DLL. It is searched as text, and not run."""

import re
from functools import cached_property

from wheelforge.check.dlls.names import stem_of
from wheelforge.check.loader.python_code import Sources

# The last one is cuda-pathfinder's, which looks in NVIDIA's wheels, conda and CUDA_PATH.
_ADDS_FOLDER = (b"add_dll_directory", b"AddDllDirectory", b"SetDllDirectory", b"load_nvidia_dynamic_lib")
_LOADS_BY_PATH = (b"CDLL", b"WinDLL", b"LoadLibrary", b"load_library", b"dlopen(")
# These bring back the search of Python 3.7, which includes PATH.
_SEARCHES_PATH = re.compile(rb"""winmode["']?\]?\s*[=:]\s*(?:0\b|(?:ctypes\.)?RTLD_)|\bdlopen\(""")
# It adds the wheel's `.libs` folder, and no other.
_DELVEWHEEL_PATCH = re.compile(rb"# start delvewheel patch.{0,8000}?# end delvewheel patch", re.DOTALL)
_NOT_IMPORTED = ("tests", "test", "examples", "distutils")


class LoadingCode:
    """The Python files of one distribution that load libraries. They are read when first needed."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    @property
    def adds_folders(self) -> bool:
        """Whether it adds folders to the search. Which ones is known only at run time."""
        return any(word in text for text in self._texts for word in _ADDS_FOLDER)

    @property
    def searches_path(self) -> bool:
        return any(map(_SEARCHES_PATH.search, self._texts))

    def mentions(self, word: str) -> bool:
        """Whether a file that loads libraries has the word."""
        return any(word.lower().encode() in text.lower() for text in self._texts)

    def may_load(self, name: str) -> bool:
        """Whether it may add the folder of this DLL, or load the DLL before others need it."""
        return self.adds_folders or self.mentions(stem_of(name))

    @cached_property
    def _texts(self) -> list[bytes]:
        texts = []
        for path in self._sources.paths:
            if set(path.split("/")).isdisjoint(_NOT_IMPORTED):
                text = _DELVEWHEEL_PATCH.sub(b"", self._sources.text(path))
                if any(word in text for word in (*_ADDS_FOLDER, *_LOADS_BY_PATH)):
                    texts.append(text)
        return texts
