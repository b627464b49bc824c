"""Files, names and arguments as users really have them."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support import fault, ints, simt

from histostory import Device, load
from histostory.chips.chip import CHIP_FILE
from histostory.errors import InputError, printable


@pytest.mark.parametrize("name", ["ascend950", "h100"])
def test_a_full_copy_of_a_built_in_chip_is_that_chip(name, tmp_path):
    copy = tmp_path / "copy.toml"
    copy.write_text(f'base = "{name}"\n{CHIP_FILE.with_stem(name).read_text("utf-8")}', "utf-8")
    assert Device(chip=copy).chip == Device(chip=name).chip


def test_characters_that_turn_the_text_round_are_spelt_out():
    assert printable("a\u202eb\u2066\u200f 算") == r"a\u202eb\u2066\u200f 算"


@pytest.mark.skipif(sys.platform != "linux", reason="only there may a name be any bytes")
def test_a_kernel_loads_from_a_folder_with_a_gbk_name(tmp_path):
    path = Path(tmp_path, os.fsdecode("算子".encode("gbk")), "k.cu")
    path.parent.mkdir()
    path.write_text("__global__ void k(int* a) { a[0] = 1; }")
    load(path)[1, 1](a := ints(1))
    assert a[0] == 1
    with pytest.raises(InputError, match="`defines` must be a dict"):
        load(path, defines=["N=2"])


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it marks no copy")
def test_a_tensor_that_is_exported_as_a_copy_can_only_be_read():
    class OnlyCopies:
        def __dlpack__(self, **options):
            return np.ones(1, np.int32).__dlpack__(copy=True, **options)

    copying = simt("y[0] = x[0]", "x, y")[1, 1]
    copying(OnlyCopies(), y := ints(1))
    assert y[0] == 1
    assert "not copied" in fault(copying, y, OnlyCopies()).remedy
