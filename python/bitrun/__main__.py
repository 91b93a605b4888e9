"""The command line that comes with the package: python -m bitrun pull NAME, and so on."""

import os
import sys

from bitrun._names import INSTALLED

if __name__ == "__main__":
    os.execv(INSTALLED / "bin" / "bitrun", ["bitrun", *sys.argv[1:]])
