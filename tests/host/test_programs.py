"""Whole programs: their build, their launches, and their use of the runtime."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from histostory.host import building
from histostory.host.host_side import KernelStub

MISUSES = Path(__file__).with_name("misuses.asc")
pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs the system's compiler")


def line_of(words):
    lines = MISUSES.read_text("utf-8").splitlines()
    return next(number for number, text in enumerate(lines, 1) if words in text)


def test_a_right_program_passes_with_a_row_for_each_launch(cli, capfd):
    rows = cli.json("exec", MISUSES)
    assert [(e["name"], e["grid"], e["block"], e["warnings"]) for e in rows] == [
        ("twice", 1, 32, []),
        ("twice", 1, 64, []),
    ]
    assert "y[62] = 124" in capfd.readouterr().err
    assert "Predicted" in cli("exec", MISUSES).stdout
    assert "y[62] = 124" in capfd.readouterr().out
    assert "2 launches" in cli("profile", "--script", MISUSES).stdout
    assert not os.listdir()


@pytest.mark.parametrize(
    ("mistake", "kind", "words", "line"),
    [
        ("no device", "launch", "none is set", "aclrtCreateStream(&stream)"),
        ("too long", "bounds", "256 B at byte 4 of `x`", "too long"),
        ("too little room", "bounds", "allows 252", "too little room"),
        ("bad host pointer", "bounds", "memory that the host does not have", "bad host pointer"),
        ("nothing written", "uninitialized", "`y`, which nothing has written", "nothing written"),
        ("no input", "uninitialized", "x[0], which nothing has written", "__global__"),
        ("source changed", "race", "`host` while a copy may still be reading it", "no input"),
        ("freed input", "bounds", "`x`, which has been freed", "<<<1, 32"),
        ("no event", "race", "order the streams with an event", "<<<1, 64"),
        ("host pointer", "bounds", "a pointer to the host's memory", "<<<1, 32"),
        ("beyond", "bounds", "x[64]", "__global__"),
        ("not waited for", "race", "launch of `twice` may still be writing", "Async(back"),
        ("freed early", "race", "aclrtFree touches `x`", "freed early"),
        ("read early", "race", "`back` while a copy may still be writing it", "Async(back"),
        ("copied early", "race", "call aclrtSynchronizeStream first", "copied early"),
        ("freed twice", "bounds", "`x`, which has been freed", "freed twice"),
        ("freed on the host", "bounds", "`back`, which has been freed", "aclrtFreeHost(back)"),
    ],
)
def test_a_misuse_is_a_fault_at_its_line(cli, mistake, kind, words, line):
    result = cli("exec", MISUSES, "--format", "json", "--", mistake, code=1)
    error = json.loads(result.stdout)[-1]["error"]
    assert (error["kind"], error["line"], words in error["message"]) == (kind, line_of(line), True)


@pytest.mark.parametrize(
    ("mistake", "code", "words"),
    [
        ("leak", 0, "a leak: 256 B in 1 allocation"),
        ("freed null", 0, "returns the error 100000"),
        ("gap", 0, "reads 4 B of `y` that nothing has written, from byte 252"),
        ("returns 3", 1, "misuses.asc returned 3"),
        ("abort", 1, "crashed with SIGABRT"),
        ("device pointer", 1, "such as one from aclrtMalloc"),
    ],
)
def test_other_endings_are_named(cli, mistake, code, words):
    assert words in cli("exec", MISUSES, "--", mistake, code=code).stderr
    cli("exec", MISUSES, "--strict", "--", mistake, code=1)


@pytest.mark.parametrize(
    ("stop", "code", "words"),
    [
        (None, 1, "raise --timeout"),
        (signal.SIGINT, 130, "Interrupted"),
        (signal.SIGTERM, 143, "Terminated"),
    ],
)
def test_a_program_that_hangs_is_ended_with_its_children(stop, code, words):
    command = [
        sys.executable,
        "-m",
        "histostory",
        "exec",
        MISUSES,
        "--timeout",
        "60" if stop else "1",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--", "hang"], **pipes) as process:
        assert any(line.startswith("child") for line in process.stdout)
        if stop:
            process.send_signal(stop)
        _, said = process.communicate(timeout=50)  # which ends only when no child holds the pipes
    assert (process.returncode, words in said) == (code, True)


KERNELS = """#include "kernels.h"
using namespace AscendC;
namespace lib {
template <class T, Mode M, int... N> __global__ void fill(Span<T> to, T value, int) {
    extern __ubuf__ int scratch[];
    scratch[0] = (N + ...);
    to.data[to.at] = M == Mode::Plus ? T(float(value) + scratch[0]) : value;
}
class Copier {
  public:
    static constexpr int COUNT = 8;
    __aicore__ void run(GM_ADDR table) {
        to.SetGlobalBuffer(*(__gm__ int* __gm__*)table);
        pipe.InitBuffer(space, 32);
        Duplicate(space.Get<int>(), LEVEL, COUNT);
        PipeBarrier<PIPE_ALL>();
        DataCopy(to, space.Get<int>(), COUNT);
    }
    TPipe pipe; TBuf<> space; GlobalTensor<int> to;
};
extern "C" __global__ __vector__ void through_a_table(GM_ADDR table) { Copier().run(table); }
int launch_all(half* halves, uint8_t* table) {
    fill<half, Mode::Plus, 2, 3><<<dim3(1), dim3(1, 1), 64, nullptr>>>({halves, 1}, half(0.5f), 0);
    lib::fill<half, Mode::Plain, 0>
        <<<1, 1, 4>>>({halves, 0}, -3, 0);
    through_a_table<<<1, nullptr, nullptr>>>(table);
    return Copier::COUNT;
}
}
"""
HEADER = """#include "kernel_operator.h"
enum class Mode { Plain, Plus };
template <class T> struct Span { T* data; int at; };
namespace lib { int launch_all(half* halves, uint8_t* table); }
"""
MAIN = """#include <iostream>
#include <memory>
#include "kernels.h"
struct Session { Session() { aclrtSetDevice(0); } } session;
int main(int, char** argv) {
    char* all;
    ::aclrtMalloc((void**)&all, 192, ACL_MEM_MALLOC_HUGE_FIRST);
    std::unique_ptr<void, decltype(&aclrtFree)> owner(all, aclrtFree);
    char* target = all + 128;
    aclrtMemcpy(all + 64, 8, &target, 8, ACL_MEMCPY_HOST_TO_DEVICE);
    int count = lib::launch_all((half*)all, (uint8_t*)all + 64), level;
    aclrtSynchronizeDevice();
    half got[2];
    aclrtMemcpy(got, 4, all, 4, ACL_MEMCPY_DEVICE_TO_HOST);
    aclrtMemcpy(&level, 4, target + 28, 4, ACL_MEMCPY_DEVICE_TO_HOST);
    auto* platform = platform_ascendc::PlatformAscendCManager::GetInstance();
    std::cout << argv[1] << ' ' << got[0] << ' ' << got[1] << ' ' << level << ' ' << count << ' '
              << platform->GetCoreNumAiv() << "  // 完\\n";
}
"""


def test_several_files_templates_structs_and_pointers_into_one_allocation(cli, capfd):
    Path("headers").mkdir()
    Path("headers/kernels.h").write_text(HEADER, "utf-16")
    Path("kernels.asc").write_text(KERNELS, "utf-8-sig")
    Path("main.cpp").write_bytes(MAIN.replace("\n", "\r\n").encode("gbk"))
    words = "exec", "main.cpp", "kernels.asc", "-I", "headers", "-D", "LEVEL=7", "--cores", 4
    result = cli(*words, "--format", "json", "--", "--format")
    assert [each["name"] for each in json.loads(result.stdout)] == [
        "fill",
        "fill",
        "through_a_table",
    ]
    assert "--format -3 5.5 7 8 4  // 完" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("int main() {\nreturn missing;\n}", r"does not build.*missing.*\n  a.asc:2"),
        ("int main() { aclrtMallocCached(0, 0, 0); }", "`aclrtMallocCached` is not supported"),
        ("void f(aclmdlRI m) {}\nint main() { f(0); }", "`aclmdlRI` is not supported"),
        ("BEGIN_TILING_DATA_DEF(A)\nint x; int main() {}", "`BEGIN_TILING_DATA_DEF` is not"),
        ("void f(); int main() { f(); }", r"`f\(\)` is used, and none of the files defines it"),
        ("__global__ void k() {}", "has no main"),
        (
            "__global__ void k() { nonsense; }\nint main() { aclrtSetDevice(0); k<<<1, 1>>>(); }",
            "compile: .*nonsense",
        ),
    ],
)
def test_what_cannot_be_built_ends_with_code_2(cli, source, words):
    Path("a.asc").write_text(source)
    assert re.search(words, cli.refuses("exec", "a.asc"))


def test_host_code_has_the_named_constants_and_none_of_the_preludes_headers(cli, capfd):
    Path("a.asc").write_text("""#include "types.h"
        constexpr float PI = ASCRT_PI_F;
        int main() { printf("%.3f %g %g", PI, ASCRT_MAX_NORMAL_F, float(ASCRT_NAN_FP16)); }""")
    cli("exec", "a.asc")
    assert "3.142 3.40282e+38 nan" in capfd.readouterr().out


def test_the_host_and_the_device_each_call_their_own_twin(cli, capfd):
    Path("a.asc").write_text("""#include "kernel_operator.h"
        __aicore__ inline int side(int) { return 1; }
        int side(int) { return 2; }
        int other(int) { return 4; }
        __aicore__ inline int other(int) { return 3; }
        __host_aicore__ inline int both() { return 5; }
        __global__ __vector__ void k() { printf("device %d %d %d\\n", side(0), other(0), both()); }
        int main() {
            aclrtSetDevice(0);
            aclprofRangePushEx(nullptr);
            k<<<1, nullptr, nullptr>>>();
            aclprofRangePop();
            aclrtSynchronizeDevice();
            printf("host %d %d %d\\n", side(0), other(0), both());
        }""")
    result = cli("exec", "a.asc")
    assert "device 1 3 5" in result.stdout
    assert "host 2 4 5" in capfd.readouterr().out


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "true"])
def test_a_compiler_that_does_not_run_is_named(cli, monkeypatch, compiler):
    monkeypatch.setenv("CXX", compiler)
    assert compiler in cli.refuses("exec", MISUSES)


def test_a_build_is_used_again_until_its_text_changes():
    builds = []
    for text in b"int main() {}", b"int main() {}", b"int main() { return 1; }":
        with building.built_executable([text], meanwhile=lambda: builds.append(1)) as executable:
            assert subprocess.call([executable]) == (b"1" in text)
    assert len(builds) == 2


def test_the_hosts_halves_round_as_numpys_do(cli, capfd):
    values = np.float32([0, -0.0, 1 / 3, 65504, 65520, 1e9, 6e-8, 2.9e-8, 3e-8, 2049, 2051, -1e-5])
    listed = ", ".join(float(each).hex() for each in values)
    Path("a.asc").write_text(f"""int main() {{ float values[] = {{{listed}}};
        for (float v : values)
            printf("%d %a ", half(v).bits, aclFloat16ToFloat(half(v).bits)); }}""")
    cli("exec", "a.asc")
    words = capfd.readouterr().out.split()
    with np.errstate(over="ignore"):
        assert list(map(int, words[::2])) == values.astype(np.float16).view(np.uint16).tolist()
        assert list(map(float.fromhex, words[1::2])) == values.astype(np.float16).tolist()


@pytest.mark.parametrize(
    "signature",
    [
        "void k(T*) [with T = {anonymous}::P<int, 2>; int ...N = {1, 2}; uint32_t = unsigned int]",
        "void k(T *) [T = (anonymous namespace)::P<int, 2>, N = <1, 2>]",
    ],
)
def test_both_compilers_name_an_instance(signature):
    assert KernelStub("k", ["T", "N"]).instance(signature) == "k<P<int, 2>, 1, 2>"


def test_run_points_to_exec_and_runs_no_host_code(cli):
    assert "histostory exec" in cli.refuses("run", MISUSES)


def test_a_python_file_is_simply_run(cli):
    Path("a.py").write_text("import sys\nprint('given', sys.argv[1:])")
    assert "given ['-x']" in cli("exec", "a.py", "--", "-x").stdout
