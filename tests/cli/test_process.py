"""The command as a process: help, usage errors, pipes and interrupts."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import changed_case

from histostory.cli import main

COMMAND = [sys.executable, "-m", "histostory"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and signals")


@pytest.mark.parametrize("command", main.commands)
def test_every_commands_help_has_an_example(cli, command):
    assert f"histostory {command} " in cli(command, "-h").stdout.partition("Example:")[2]


def test_help_waits_for_no_heavy_import():
    words = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    imports = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert "numpy" not in imports
    assert "rich" not in imports


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run", "either --case N or a file"),
        ("run .", "is no operator's folder"),
        ("run --case 4", "--case"),
        ("run --case 1 --grid 65536", "--grid"),
        ("run --case 1 --cores 0", "`cores` must be from 1"),
        ("run --case 0 --block 64", "no block size"),
        ("run --case 1 --output .", "is a folder"),
        ("run --case 1 --data nowhere", "does not exist"),
        ("run --case 1 --chip nowhere.toml", "No such file"),
        ("compare --plot a.jpg", ".png or .svg"),
        ("compare --tolerance nan", "not a percentage"),
        ("sweep --case 1 --grid 2,x", "not a list of sizes"),
        ("sweep --case 1 --grid " + ",".join(map(str, range(1, 300))), "299 combinations"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_usage_is_refused_by_cause(cli, line, cause):
    assert cause in cli.refuses(*line.split())


@posix
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run([*COMMAND, "lab"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert ended.stderr == b""


@posix
def test_a_closed_stdout_is_no_error():
    assert subprocess.run([*COMMAND, "lab"], preexec_fn=lambda: os.close(1)).returncode == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named():
    with open("/dev/full", "w") as full:
        ended = subprocess.run([*COMMAND, "lab"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr) == (2, "Error: the output: No space left on device\n")


@posix
def test_ctrl_c_stops_a_running_kernel_cleanly(tmp_path):
    endless = 'print("running", flush=True)\n    while True: pass\n    low, high = lo_'
    (path := tmp_path / "k.py").write_text(changed_case(0, "low, high = lo_", endless))
    with subprocess.Popen(
        [*COMMAND, "run", path],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"running\n"
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
        assert not output
        assert errors.startswith(b"Interrupted: the kernel was at k.py:")
        assert errors.count(b"\n") == 1
    assert process.returncode == 130
