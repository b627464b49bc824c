"""The vendor's entry point: `python scripts/gen_data.py --output DIR [--seed N]`."""

import sys

from histostory.cli import main

if __name__ == "__main__":
    main(["gen-data", *sys.argv[1:]], prog_name="histostory")
