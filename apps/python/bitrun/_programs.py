"""The commands bitrun and bitrun-server, which become the compiled programs."""

import os
import signal
import sys
from typing import NoReturn

from bitrun._names import INSTALLED


def become(program: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(INSTALLED / "bin" / program, [program, *sys.argv[1:]])


def command_line() -> NoReturn:
    become("bitrun")


def server() -> NoReturn:
    become("bitrun-server")
