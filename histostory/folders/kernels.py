"""Loads an operator's kernel as its build would compile it: for one key and one set of types."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from histostory.errors import KernelError, Position
from histostory.folders.cases import Tensors
from histostory.folders.definition import Definition
from histostory.folders.includes import FORWARDING, Includes
from histostory.folders.layout import Layout
from histostory.folders.tiling import Tiling
from histostory.folders.types import ELEMENTS
from histostory.runtime.cpp_source import CppSource
from histostory.runtime.kernels import BlockKernel, Kernel
from histostory.runtime.loading import load

_ENTRY = re.compile(r'(template\s*<[^{};]*>\s*)?(?:extern\s*"C"\s*)?__global__[\w\s]*?\b(\w+)\s*\(')
_FUSING = "#pragma clang fp contract(on)"


class Kernels:
    def __init__(self, layout: Layout, definition: Definition, defines: Mapping[str, str]) -> None:
        self._layout = layout
        self._definition = definition
        self._defines = defines
        self.entry = layout.entry(definition.settings.get("opFile.value"))
        self._includes = Includes(layout.kernel_header)
        files = self._includes.reached_from([self.entry])
        self._code = "\n".join(self._includes.texts[each] for each in files)
        self._build = layout.build_settings(definition.name)
        self._loaded: dict[object, Kernel | BlockKernel | KernelError] = {}

    def load(
        self, tiling: Tiling, inputs: Tensors, outputs: Tensors, fuses: bool = False
    ) -> Kernel | BlockKernel:
        """Returns the kernel for a key and these types. `fuses` rounds each `a * b + c` once."""
        defines = self._macros(inputs, outputs) | {"TILING_KEY_VAR": f"{tiling.key}UL"}
        key = (fuses, *defines.items())
        if key not in self._loaded:
            all_defines = {**self._build.defines, **defines, **self._defines}
            try:
                self._loaded[key] = self._compile(tiling, all_defines, fuses)
            except KernelError as fault:
                self._loaded[key] = self._in_the_folders_terms(fault)
        found = self._loaded[key]
        if isinstance(found, KernelError):
            raise found.with_traceback(None)
        return found

    def _in_the_folders_terms(self, fault: KernelError) -> KernelError:
        if "__hs_tiling" not in fault.summary:  # the prelude's name for the registered struct
            return fault
        remedy = (
            f"name one on the host by REGISTER_TILING_DATA_CLASS({self._definition.name}, STRUCT), "
            "or in the kernel by REGISTER_TILING_DEFAULT"
        )
        return KernelError("compile", "no tiling struct is registered", fault.where, (), remedy)

    def _compile(
        self, tiling: Tiling, defines: dict[str, str], fuses: bool
    ) -> Kernel | BlockKernel:
        lines = [_FUSING] if fuses else []
        lines += [*self._structs(tiling.key), f'#include "{self.entry}"', ""]
        files = self._includes.forwarding_headers()
        files[Path("entry.cpp")] = "\n".join(lines).encode(errors="surrogateescape")
        with tempfile.TemporaryDirectory() as scratch:
            headers = scratch / FORWARDING
            headers.mkdir(parents=True)
            for name, content in files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(content)
            wrapper = Path(scratch, "entry.cpp")
            kernel = load(wrapper, self._instance(tiling), defines=defines, include=[headers])
        assert isinstance(kernel.source, CppSource)
        kernel.source.automatic_flags = self._build.automatic_flags
        kernel.source.cleans_cache = self._build.cleans_cache
        return kernel

    def _macros(self, inputs: Tensors, outputs: Tensors) -> dict[str, str]:
        """Returns DTYPE_X and its kin for each input and output.

        An absent tensor takes its type from the definition's first combination of types that fits
        the tensors which are present.
        """
        definition = self._definition
        macros = {}
        given = list(zip([*definition.inputs, *definition.outputs], [*inputs, *outputs]))
        present = [(each.types, tensors[0].element.constant) for each, tensors in given if tensors]
        columns = range(max(len(each.types) for each, _ in given))
        fitting = (n for n in columns if all(kind in types[n : n + 1] for types, kind in present))
        column = next(fitting, 0)
        for parameter, tensors in given:
            name = parameter.name.upper()
            if f"DTYPE_{name}" in macros:  # an output that is named like an input
                name += "_REF"
            usual = ELEMENTS.get("".join(parameter.types[column : column + 1]))
            element = tensors[0].element if tensors else usual
            if element:
                macros[f"DTYPE_{name}"] = element.cpp
                macros[f"ORIG_DTYPE_{name}"] = element.constant
                macros[f"FORMAT_{name}"] = f"FORMAT_{tensors[0].format if tensors else 'ND'}"
        return macros

    def _structs(self, key: int) -> list[str]:
        """Returns C++ that declares the generated tiling structs, and picks the one for a key."""
        definition = self._definition
        declared = set(re.findall(r"\b(?:struct|class)\s+(\w+)\s*[{:]", self._code))
        lines = [text for name, text in definition.structs.items() if name not in declared]
        names = f"{definition.name}_{key}", definition.name
        struct = next((definition.registered[e] for e in names if e in definition.registered), None)
        if struct and struct not in declared and "REGISTER_TILING_DEFAULT" not in self._code:
            lines.append(f"REGISTER_TILING_DEFAULT({struct});")
        return lines

    def _instance(self, tiling: Tiling) -> str:
        """Returns the kernel's name, with the template arguments that the tiling key encodes."""
        # Under #if, a name may be a template for one chip only. Then the key decides.
        entries: dict[str, bool] = {}  # whether each kernel is a template
        for template, each in _ENTRY.findall(self._code):
            if each not in entries or bool(template) == bool(tiling.fields):
                entries[each] = bool(template)
        names = self._definition.settings.get("opInterface.value", ""), self._layout.name
        name: str = next(
            (each for each in (*names, *entries) if each in entries), self._layout.name
        )
        if not entries.get(name):
            return name
        if not tiling.fields:
            summary = (
                f"`{name}` is a template, and the host code has no ASCENDC_TPL_ARGS_DECL for it"
            )
            raise KernelError("compile", summary, Position.at(str(self.entry), 1))
        arguments = []
        rest = tiling.key
        for kind, bits, values in tiling.fields:
            rest, value = divmod(rest, 1 << bits)
            if values and value >= len(values):
                summary = f"the tiling key {tiling.key} is none that ASCENDC_TPL_ARGS_DECL allows"
                raise KernelError("launch", summary, self._definition.tiling_where)
            value = values[value] if values else value
            arguments.append(f"TypeFromId<{value}>::type" if kind == "DATATYPE" else str(value))
        return f"{name}<{', '.join(arguments)}>"
