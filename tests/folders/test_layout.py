"""Where a folder's files are found. Nothing here is built."""

import json

import pytest

from histostory.errors import InputError
from histostory.folders.includes import Includes
from histostory.folders.layout import Layout

CONFIG = "scripts/kernel/binary_config/ascendc_config.json"


@pytest.fixture
def layout(tmp_path):
    """Of ops/math/add, with opbase beside the repository, after these files are written."""

    def layout(files):
        for name in "cmake", "common", "math/add/op_host", "math/add/op_kernel":
            (tmp_path / "ops" / name).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (path := (tmp_path / "ops" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return Layout(tmp_path / "ops/math/add", [tmp_path / "opbase"])

    return layout


def test_the_entry_is_cmakes_then_the_definitions_then_by_name(layout):
    with pytest.raises(InputError, match="add has no kernel for this chip"):
        layout({}).entry(None)
    found = layout({f"math/add/op_kernel/{each}.cpp": "" for each in ("add", "own", "old", "new")})
    assert (found.entry(None).name, found.entry("own").name) == ("add.cpp", "own.cpp")
    cmake = """add_kernel_sources(KERNEL_SRC old.cpp COMPUTE_UNITS ascend910b)
    # add_kernel_sources(KERNEL_SRC add.cpp COMPUTE_UNITS ascend950)
    add_kernel_sources(KERNEL_SRC new.cpp COMPUTE_UNITS ascend950)"""
    assert layout({"math/add/op_kernel/CMakeLists.txt": cmake}).entry("own").name == "new.cpp"


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("../concat/arch35/x.h", "conversion/concat/op_kernel/arch35/x.h"),
        ("../inc/x.h", "common/inc/op_kernel/x.h"),
        ("op_kernel/x.h", "../opbase/include/op_common/op_kernel/x.h"),
        ("atvoss/x.h", "../opbase/pkg_inc/op_common/atvoss/x.h"),
    ],
)
def test_a_kernels_header_is_found_as_the_build_lays_it_out(layout, name, place):
    entry = "math/add/op_kernel/add.cpp"
    found = layout({place: "", entry: f'#include "{name}"\n// #include "no.h"\n#include "gone.h"'})
    includes = Includes(found.kernel_header)
    assert includes.reached_from([found.root / entry])[1:] == [(found.root / place).resolve()]
    assert list(includes.missing) == ["gone.h"]


def test_a_header_of_opbase_brings_its_source_file(layout):
    names = "include/op_common/op_host/util/shapes.h", "src/op_common/op_host/util/shapes.cpp"
    found = layout({f"../opbase/{each}": "" for each in names})
    header = found.host_header("util/shapes.h", found.path / "op_host/add_tiling.cpp")
    assert {header, *found.bodies_of(header)} == {found.given[0] / each for each in names}


def test_the_repository_may_turn_automatic_flags_off(layout):
    found = layout({CONFIG: '[{"name": "Add", "auto_sync": false}]'})
    assert [found.build_settings(each).automatic_flags for each in ("Add", "Sub")] == [False, True]
    with pytest.raises(InputError, match="is not a JSON list of operators"):
        layout({CONFIG: "[{"}).build_settings("Add")


def test_the_compiler_options_for_our_chip_are_read(layout):
    ours = ["-DFAST", "-DTILE=64", "-mllvm -cce-aicore-dcci-before-kernel-end=false"]
    entry = {"name": "Add", "compile_options": {"ascend950": ours, "mc62": ["-DOTHER"]}}
    found = layout({CONFIG: json.dumps([entry])})
    assert found.build_settings("Add") == (True, False, {"FAST": "1", "TILE": "64"})
    assert found.build_settings("Sub") == (True, True, {})
