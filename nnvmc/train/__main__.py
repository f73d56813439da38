"""`python -m nnvmc.train`, which is `nnvmc train`."""

import sys

from nnvmc.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
