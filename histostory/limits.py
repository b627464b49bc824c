"""What the programming model fixes, so that no chip file can change it."""

SECTOR = 128
BANKS, BANK_BYTES = 32, 8
UB_ALIGNMENT = 32
MOST_THREADS = 2048
MOST_BLOCKS = 65535
