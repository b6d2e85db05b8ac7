"""`python -m jaxgrad`."""

import sys

from jaxgrad.cli import main

if __name__ == "__main__":
    sys.exit(main())
