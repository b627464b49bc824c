"""Follows `#include` lines through a repository that has not been built.

The vendor's build copies headers into another layout, and the code names them as they lie there.
We leave every file where it is. For a name that only the build's layout explains, we give the
compiler a one-line header of that name, which includes the real one.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from histostory.files import read_text

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)[">]', re.MULTILINE)
_COMMENT = re.compile(r'/\*.*?\*/|//[^\n]*|("(?:\\.|[^"\\\n])*")', re.DOTALL)
# Forwarding headers lie this deep, so that a name may start with `../`.
FORWARDING = Path("a", "b", "c", "d", "e", "f")

# Given a name and the file that includes it, the file that is meant.
Finder = Callable[[str, Path], Path | None]


def code_of(file: Path) -> str:
    """Returns a file's text without its comments."""
    return _COMMENT.sub(lambda found: found[1] or " ", read_text(file, "gb18030"))


def first_file(name: str, folders: Iterable[Path]) -> Path | None:
    places = (os.path.normpath(each / name) for each in folders)
    return next((Path(each) for each in places if os.path.isfile(each)), None)


class Includes:
    """Every file that some sources may include, whatever their `#if` lines decide."""

    def __init__(self, find: Finder) -> None:
        self._find = find
        self.texts: dict[Path, str] = {}  # without comments
        self.forwarded: dict[str, Path] = {}
        self.missing: dict[str, Path] = {}  # each with a file that includes it
        self._edges: dict[Path, list[Path]] = {}

    def reached_from(self, sources: Sequence[Path]) -> list[Path]:
        found = dict.fromkeys(sources)
        pending = list(sources)
        while pending:
            new = [each for each in self._included_by(pending.pop()) if each not in found]
            found |= dict.fromkeys(new)
            pending += new
        return list(found)

    def _included_by(self, file: Path) -> list[Path]:
        if file not in self._edges:
            self.texts[file] = code_of(file)
            self._edges[file] = []
            for name in dict.fromkeys(_INCLUDE.findall(self.texts[file])):
                header = first_file(name, [file.parent])
                if header is None:
                    header = self._find(name, file)
                    if header:
                        self.forwarded.setdefault(name, header)
                if header is None:
                    self.missing.setdefault(name, file)
                else:
                    self._edges[file].append(header)
        return self._edges[file]

    def forwarding_headers(self) -> dict[Path, bytes]:
        """Returns the one-line headers, by their paths in a scratch folder.

        The caller puts that folder's `FORWARDING` on the search path.
        """
        return {
            place: os.fsencode(f'#include "{file}"\n')
            for name, file in self.forwarded.items()
            if (place := scratch_path(name))
        }


def scratch_path(name: str) -> Path | None:
    """Returns where a header of this name goes, or None if that is outside the scratch folder."""
    place = Path(os.path.normpath(FORWARDING / name))
    return None if place.is_absolute() or ".." in place.parts else place
