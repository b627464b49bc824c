"""Runs C++ with the host's own compiler, as the oracle for the C++ front end."""

import shutil
import subprocess

import pytest

HEADERS = "algorithm cmath cstddef cstdint cstdio cstring initializer_list limits type_traits"
# The device wraps signed integers, reads memory as any type, and fuses nothing unasked.
FLAGS = "-std=c++17 -w -fwrapv -fno-strict-aliasing -ffp-contract=off -fsigned-char"


def on_the_host(programs, count, folder):
    """For each program, what its `int run(int n)` gives for every n below `count`."""
    if not (compiler := shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("there is no C++ compiler")
    lines = [*(f"#include <{header}>" for header in HEADERS.split()), "#define D"]
    lines += [f"namespace program{n} {{\n{text}\n}}" for n, text in enumerate(programs)]
    lines += ["int main() {"]
    for number in range(len(programs)):
        each = f'printf("%d ", program{number}::run(n));'
        lines.append(f'for (int n = 0; n < {count}; n++) {each} puts("");')
    (folder / "host.cpp").write_text("\n".join([*lines, "}"]))
    subprocess.run([compiler, *FLAGS.split(), "host.cpp", "-o", "host"], cwd=folder, check=True)
    output = subprocess.run([folder / "host"], capture_output=True, check=True, text=True).stdout
    return [list(map(int, line.split())) for line in output.splitlines()]
