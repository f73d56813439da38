"""`python -m nnvmc COMMAND`."""

import sys

from nnvmc.cli import main

if __name__ == "__main__":
    sys.exit(main())
