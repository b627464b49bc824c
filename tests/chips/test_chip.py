import pytest

from histostory import Device
from histostory.chips.chip import PLAUSIBLE, builtin_chip, load_chip
from histostory.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_chip_file_overrides_its_keys_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "chip.toml").write_bytes("# 芯片\r\ncores = 72\r\n".encode(encoding))
    assert load_chip(path) == load_chip(cores=72) != builtin_chip()
    assert (Device(chip=path).cores, Device(chip=path, cores=8).cores) == (72, 8)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("corse = 64", "did you mean `cores`"),
        ("clock = 1800", "did you mean `clock_mhz`"),
        ('cores = "64"', "`cores` must be a whole number"),
        ("cores = 6.5", "`cores` must be a whole number"),
        ("clock_mhz = true", "`clock_mhz` must be a number"),
        ("cores = 0", "`cores` must be from 1"),
        ("gm_gb_per_s = nan", "`gm_gb_per_s` must be from"),
        ("data_cache_min_kib = 200", "above `data_cache_max_kib`"),
        ("[chip]\ncores = 64", "top level"),
        ("cores: 64", "not valid TOML"),
    ],
)
def test_a_wrong_chip_file_is_refused_by_cause(tmp_path, text, words):
    (path := tmp_path / "chip.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        load_chip(path)


def test_the_fitted_constants_are_few_and_inside_their_plausible_ranges():
    for_pipes = [
        name for name in PLAUSIBLE if name.startswith(("scalar", "copy", "vector", "gm_row"))
    ]
    assert len(PLAUSIBLE) - len(for_pipes) <= 38
    assert len(for_pipes) <= 13
    for name, (low, high) in PLAUSIBLE.items():
        assert low <= getattr(builtin_chip(), name) <= high
