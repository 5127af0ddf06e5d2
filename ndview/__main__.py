"""`python -m ndview` is the `ndview` command."""

import sys

from ._commands import main

if __name__ == "__main__":
    sys.exit(main())
