from pathlib import Path

import pytest

from histostory.errors import InputError
from histostory.files import write_all


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
@pytest.mark.parametrize(
    ("step", "turn"), [("write_bytes", 0), ("write_bytes", 2), *(("replace", n) for n in range(3))]
)
def test_writing_is_all_or_nothing(tmp_path, monkeypatch, failure, step, turn):
    for name in "ac":
        (tmp_path / name).write_bytes(b"old")
    real, turns = getattr(Path, step), iter(range(100))

    def failing(*args):
        if next(turns) == turn:
            raise failure
        return real(*args)

    monkeypatch.setattr(Path, step, failing)
    with pytest.raises((KeyboardInterrupt, InputError)):
        write_all({tmp_path / name: b"new" for name in "abc"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(
        "ac", b"old"
    )


def test_a_link_stays_a_link(tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "real")
    write_all({link: b"new"})
    assert link.is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
