"""Where an operator's files are, in its folder, its repository and the folders given by -I."""

import json
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from histostory.errors import InputError
from histostory.files import read_text
from histostory.folders.includes import first_file

CHIP = "ascend950"
_NO_OPERATORS = {"experimental", "examples", "tests", "build", "scripts", "docs", "third_party"}
# Where headers are looked for below each -I folder, such as a checkout of opbase.
_GIVEN_HOST = (
    ".",
    "include",
    "include/op_common",
    "include/op_common/op_host",
    "pkg_inc",
    "pkg_inc/op_common",
)
_GIVEN_KERNEL = ".", "include", "include/op_common", "pkg_inc", "pkg_inc/op_common"
# And where they are looked for below the repository's root.
_SHARED_HOST = ".", "common/inc", "common/include", "common/inc/op_host", "common/include/op_host"
_SHARED_KERNEL = "common/inc/op_kernel", "common/include/op_kernel", "common/include/kernel"
_NO_CLEANING = {"--cce-no-dcache-flush", "-cce-aicore-dcci-before-kernel-end=false"}


class BuildSettings(NamedTuple):
    automatic_flags: bool  # whether the compiler orders Scalar's use of tensors with the pipes
    cleans_cache: bool  # whether it writes Scalar's cache back to GM when the kernel ends
    defines: dict[str, str]


class Layout:
    def __init__(self, path: Path, include: Sequence[Path]) -> None:
        self.path = Path(os.path.abspath(path))
        self.name = self.path.name
        self.given = [Path(os.path.abspath(e)) for e in include]
        for each in self.path, *self.given:
            if re.search(r'["\n]', str(each)):
                raise InputError(f"no #include can name {each}: it has a double quote or a newline")
        for part in "op_kernel", "op_host":
            if not (self.path / part).is_dir():
                raise InputError(f"{path} is no operator's folder: it has no {part}/")

    @cached_property
    def root(self) -> Path:
        """The repository: the nearest folder above with common/ and cmake/, or with .git."""
        for each in self.path.parents[:4]:
            has_build_files = (each / "common").is_dir() and (each / "cmake").is_dir()
            if has_build_files or (each / ".git").exists():
                return each
        return self.path.parent

    def sibling(self, name: str) -> Path | None:
        """Finds another operator's folder, in whatever category of the repository."""
        if name == self.name:
            return self.path
        places = [self.path.parent / name, *(each / name for each in self._categories)]
        parts = "op_kernel", "op_host"
        return next((each for each in places if any((each / p).is_dir() for p in parts)), None)

    @cached_property
    def _categories(self) -> list[Path]:
        found = (each for each in sorted(self.root.glob("*/")) if each.name not in _NO_OPERATORS)
        return [self.root, *found]

    def one_file(self, pattern: str, what: str) -> Path:
        if not (found := sorted(self.path.glob(pattern))):
            raise InputError(f"{self.name} has no {what}: there is no {pattern} in {self.path}")
        return found[0]

    # Host code

    def tiling_files(self, folder: Path) -> list[Path]:
        parts = "op_host", "op_host/arch35", "op_host/op_tiling", "op_host/op_tiling/arch35"
        return [each for part in parts for each in sorted((folder / part).glob("*tiling*.cpp"))]

    @cached_property
    def dependencies(self) -> list[Path]:
        lists = re.findall(r"\bDEPENDENCIES((?:\s+[a-z]\w*)+)", self._cmake)
        found = (self.sibling(name) for each in lists for name in each.split())
        return [each for each in dict.fromkeys(found) if each and each != self.path]

    def host_header(self, name: str, includer: Path) -> Path | None:
        owner = next((each for each in includer.parents if (each / "op_host").is_dir()), self.path)
        operators = owner, self.path, *self.dependencies
        folders = [each / part for each in operators for part in ("op_host", "op_host/arch35")]
        folders += [*(self.root / part for part in _SHARED_HOST), *operators]
        folders += [each / part for each in self.given for part in _GIVEN_HOST]
        return first_file(name, [*folders, *self._categories])

    def bodies_of(self, header: Path) -> list[Path]:
        """Returns the source files that may define what a header declares."""
        for library, bodies in self._library_bodies.items():
            if header.is_relative_to(library):
                stems = header.stem, header.stem.replace("_base_util", "_util")
                return [bodies[each] for each in stems if each in bodies and each != "log"]
        if "op_host" not in header.parts:
            return []
        beside = [header.with_suffix(".cpp")]
        for each in self.dependencies:
            beside += self.tiling_files(each) if header.is_relative_to(each) else []
        return [each for each in beside if each.is_file()]

    @cached_property
    def _library_bodies(self) -> dict[Path, dict[str, Path]]:
        sources = {self.root / "common": "src", **dict.fromkeys(self.given, "src/op_common")}
        return {
            library: {each.stem: each for each in sorted((library / part).rglob("*.cpp"))}
            for library, part in sources.items()
        }

    # The kernel

    def entry(self, configured: str | None) -> Path:
        """Finds the kernel's entry file. `configured` is the stem that the definition names."""
        listed = filter(None, (_value_in(call, "KERNEL_SRC") for call in self._kernel_calls))
        stems = filter(None, (configured, f"{self.name}_apt", self.name))
        names = [*listed, *(f"{stem}.cpp" for stem in stems)]
        kernels = self.path / "op_kernel"
        for name in names:
            if found := first_file(name, [kernels, kernels / "arch35"]):
                return found
        reason = f"{kernels} has no {' or '.join(dict.fromkeys(names))}"
        if others := sorted(each.name for each in kernels.glob("*.cpp")):
            reason += f", only {', '.join(others)}"
        raise InputError(f"{self.name} has no kernel for this chip: {reason}")

    def kernel_header(self, name: str, includer: Path) -> Path | None:
        """Finds a header by the name that it has in the vendor's build.

        That copies every op_kernel/ to ROOT/OPERATOR/, and the shared headers beside them.
        """
        own = next((each for each in includer.parents if each.name == "op_kernel"), None)
        near = [own, own / "arch35"] if own else []
        if found := first_file(name, [*near, self.path / "op_kernel"]):
            return found
        plain = re.sub(r"^(\.\.?/)+", "", name)
        first, _, rest = plain.partition("/")
        shared = [self.root / part for part in _SHARED_KERNEL]
        given = [each / part for each in self.given for part in _GIVEN_KERNEL]
        if rest and (sibling := self.sibling(first)):
            if found := first_file(rest, [sibling / "op_kernel", sibling]):
                return found
        if first in ("inc", "common") and (found := first_file(rest, [*shared, *given])):
            return found
        return first_file(plain, [*given, *shared, *(each.parent for each in shared), self.root])

    def build_settings(self, operator: str) -> BuildSettings:
        """Returns how the build compiles the kernel. CMake's word counts before the JSON file's."""
        auto_sync, options = self._configured(operator)
        for call in reversed(self._kernel_calls):
            if given := _value_in(call, "AUTO_SYNC"):
                auto_sync = given.lower() not in ("false", "off", "0")
            for listed in re.findall(r'\bOPTIONS((?:\s+(?:"[^"]*"|-\S+))+)', call):
                options += listed.replace('"', " ").split()
        macros = [each[2:].partition("=") for each in options if each.startswith("-D")]
        return BuildSettings(
            automatic_flags=auto_sync,
            cleans_cache=_NO_CLEANING.isdisjoint(options),
            defines={name: value if equals else "1" for name, equals, value in macros},
        )

    def _configured(self, operator: str) -> tuple[bool, list[str]]:
        """Returns an operator's `auto_sync` and compiler options, from the repository's list."""
        file = self.root / "scripts/kernel/binary_config/ascendc_config.json"
        try:
            for each in json.loads(read_text(file)) if file.is_file() else ():
                if each.get("name") == operator and CHIP in each.get("compute_units", [CHIP]):
                    options = _for_our_chip(each.get("compile_options"), [])
                    auto_sync = _for_our_chip(each.get("auto_sync"), True)
                    return bool(auto_sync), " ".join(options).split()
        except (ValueError, AttributeError, TypeError) as error:
            raise InputError(f"{file} is not a JSON list of operators: {error}") from None
        return True, []

    @cached_property
    def _cmake(self) -> str:
        files = (self.path / part / "CMakeLists.txt" for part in (".", "op_host", "op_kernel"))
        return re.sub("#.*", "", "\n".join(read_text(e, "gb18030") for e in files if e.is_file()))

    @cached_property
    def _kernel_calls(self) -> list[str]:
        """The arguments of each CMake call that configures the kernel for our chip."""
        pattern = r"\(([^()]*\b(?:KERNEL_SRC|AUTO_SYNC|COMPUTE_UNITS)\b[^()]*)\)"
        calls = re.findall(pattern, self._cmake)
        return [
            each for each in calls if CHIP in each or "COMPUTE_UNITS" not in each or "${" in each
        ]


def _value_in(call: str, keyword: str) -> str | None:
    found = re.search(rf'\b{keyword}\s+"?([^\s"]+)', call)
    return found[1] if found else None


def _for_our_chip(setting: Any, default: Any) -> Any:
    """A setting is one value for all chips, or a dict by chip."""
    value = setting.get(CHIP) if isinstance(setting, dict) else setting
    return default if value is None else value
