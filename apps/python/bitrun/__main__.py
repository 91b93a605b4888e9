"""The command line that comes with the package: python -m bitrun pull NAME, and so on."""

from bitrun._programs import command_line

if __name__ == "__main__":
    command_line()
