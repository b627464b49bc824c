import pytest

from histostory.report.document import Bar, Table, percent
from histostory.report.formats import show

TABLE = Table(
    ["<Name", "Time", ""],
    [["a_kernel_with_a_rather_long_name", "1234567.8", Bar(1, 44)], ["b", "1.00", Bar(0.5, 44)]],
)


@pytest.mark.parametrize("columns", [100, 80, 60, 40, 20, 0])
def test_names_wrap_and_bars_shrink_but_no_number_is_cut(monkeypatch, capsys, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    show([TABLE])
    lines = capsys.readouterr().out.splitlines()
    whole, half = (line.count("█") for line in lines if "█" in line)
    assert max(map(len, lines)) <= max(columns, 34)
    assert "1234567.8" in lines[2]
    assert half == whole // 2


def test_a_tiny_negative_error_has_no_minus_sign():
    assert percent(-0.0001, 1, signed=True) == "+0.0%"
