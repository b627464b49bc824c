import pytest


# The answers of NVIDIA's cuda_occupancy.h for sm_90.
@pytest.mark.parametrize(
    ("threads", "registers", "shared", "blocks", "limiters"),
    [
        (256, 32, 0, 8, ["warps", "registers"]),
        (1, 1, 1024, 32, ["blocks"]),
        (1, 25, 232449, 0, ["shared_memory"]),
        (1, 97, 49153, 4, ["shared_memory"]),
        (96, 8, 0, 21, ["warps"]),
        (96, 33, 0, 16, ["registers"]),
        (129, 80, 49153, 4, ["registers", "shared_memory"]),
        (256, 32, 28160, 8, ["warps", "registers", "shared_memory"]),
        (257, 255, 0, 0, ["registers"]),
        (1056, 16, 0, 0, ["warps"]),
    ],
)
def test_blocks_per_sm_and_what_limits_them(cli, threads, registers, shared, blocks, limiters):
    answer = cli.json(
        "occupancy", "--threads", threads, "--registers", registers, "--shared", shared
    )
    occupancy = blocks * -(-threads // 32) / 64
    assert answer == {"blocks_per_sm": blocks, "occupancy": occupancy, "limiters": limiters}


def test_the_same_block_is_shown_on_ascend_and_in_clusters(cli):
    text = cli("occupancy", "--threads", 1024, "--registers", 40, "--cluster", 4).stdout
    for words in "At most 33 clusters", "one block per core", "capped at 32", "8 spill":
        assert words in text
