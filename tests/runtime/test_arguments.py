"""Tensors of other libraries, dynamic UB, missing extras, and kernels that are compiled once."""

import ctypes
import subprocess
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from support import define, fault, ints, simt

from histostory.runtime import python_source

DOUBLE = simt("a[t] = a[t] * 2")


class Tensor:
    """Offers nothing but DLPack. NumPy cannot export bfloat16, so `code` relabels its type."""

    def __init__(self, array, code=None):
        self.array, self.code = array, code

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if self.code is not None:
            address = ctypes.pythonapi.PyCapsule_GetPointer
            address.restype, address.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
            ctypes.c_uint8.from_address(address(capsule, b"dltensor") + 20).value = self.code
        return capsule


class OldTensor(Tensor):
    def __dlpack__(self):
        return super().__dlpack__()


@pytest.mark.parametrize("kind", [Tensor, OldTensor])
def test_a_dlpack_tensor_is_updated_in_place(kind):
    DOUBLE[1, 3](kind((x := np.arange(4, dtype=np.float32))[1:]))
    assert x.tolist() == [0, 2, 4, 6]


def test_a_dlpack_tensor_may_be_bfloat16():
    x = np.array([1.5, -3], ml_dtypes.bfloat16)
    DOUBLE[1, 2](OldTensor(x.view(np.uint16), code=4))
    assert x.tolist() == [3, -6]


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (Tensor(np.zeros((2, 2), np.int32).T), "not C-contiguous"),
        (Tensor(np.zeros(2)), "no double"),
        (Tensor(np.zeros(2, np.complex64)), "which the device lacks"),
        (Tensor(np.zeros(2, "S4")), "cannot be used"),
        (np.zeros(2, ml_dtypes.float8_e4m3fnuz), "float8_e4m3fn or float8_e5m2"),
    ],
)
def test_a_tensor_that_cannot_be_used_is_refused_by_cause(tensor, words):
    error = fault(DOUBLE[1, 1], tensor)
    assert error.kind == "launch"
    assert words in str(error)


def test_dynamic_ub_counts_toward_the_limit_and_shrinks_the_data_cache():
    body = "s = 0\nfor i in range(t, 8 * len(a), 128): s += a[i % len(a)]\nb[t] = s"
    kernel, x = simt(body, "a, b"), ints(16 * 1024)
    roomy, cramped = (kernel.with_dynamic_ub(n)[1, 128](x, ints(128)) for n in (0, 216 * 1024))
    assert cramped.task_duration_us > 1.3 * roomy.task_duration_us
    small = simt("asc.ubuf(8, int)[0] = 1", "")
    assert "216 KiB" in str(fault(small.with_dynamic_ub(216 * 1024)[1, 1]))
    assert "whole number" in str(fault(small.with_dynamic_ub, -1))


WITHOUT_ML_DTYPES = """
import sys
sys.modules["ml_dtypes"] = None
import numpy as np
from histostory.asc import *
from histostory.errors import InputError

@kernel
def narrow(a):
    a[0] = bfloat16(a[0])

for use in (lambda: narrow[1, 1](np.zeros(1, np.float32)), lambda: np.zeros(1, bfloat16)):
    try:
        use()
    except (InputError, TypeError) as error:
        print(error, error.__cause__)
"""


def test_bfloat16_without_its_extra_says_how_to_install_it(tmp_path):
    (script := tmp_path / "script.py").write_text(WITHOUT_ML_DTYPES)
    lines = subprocess.check_output([sys.executable, script], text=True).splitlines()
    assert [".[ml]" in line for line in lines] == [True, True]


def test_a_kernel_is_compiled_again_only_if_something_that_it_read_has_changed(monkeypatch):
    lower, compilations = python_source.lower_kernel, []
    monkeypatch.setattr(
        python_source, "lower_kernel", lambda *a: compilations.append(1) or lower(*a)
    )
    source = """
        @asc.function
        def scaled(v):
            return v * settings.sizes[1]

        @asc.kernel
        def kernel(a):
            a[0] = scaled(1) / ZERO
    """
    settings = SimpleNamespace(sizes=(0, 2))
    names, out = define(source, settings=settings, ZERO=0.0), np.zeros(1, np.float32)

    def run():
        names["kernel"][1, 1](out)
        return out[0], len(compilations)

    assert run() == run() == (np.inf, 1)
    names["ZERO"] = -0.0
    assert run() == (-np.inf, 2)
    settings.sizes = (0, -2)
    assert run() == run() == (np.inf, 3)
