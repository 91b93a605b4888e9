"""Finds a model by its name. apps/common/models/catalog.c looks in the same folders."""

import os
import sys
from pathlib import Path

from bitrun._errors import ModelError

# What `make install` wrote when the package was built.
INSTALLED = Path(__file__).parent / "_installed"


def download_folder() -> Path:
    if os.environ.get("BITRUN_MODELS"):
        return Path(os.environ["BITRUN_MODELS"])
    home = Path(os.path.expanduser("~"))  # Path.home() would raise for a user without one
    if sys.platform == "darwin":
        return home / "Library" / "Caches" / "bitrun"
    return Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache") / "bitrun"


def is_listed(name: str) -> bool:
    path = os.environ.get("BITRUN_MODEL_LIST") or INSTALLED / "share" / "bitrun" / "models.txt"
    try:
        lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError:
        return False  # `python -m bitrun list` says what is wrong with it
    return any(line.split()[:1] in ([name], [f"{name}.gguf"]) for line in lines)


def find_model(name: str) -> str:
    """Return a model's path. What cannot be a name is left for the library to explain."""
    parts = name.split("/")  # `pull` saves a file of the hub as OWNER/REPO/FILE.gguf
    if os.path.isfile(name) or (len(parts) > 1 and any(part[:1] in ("", ".") for part in parts)):
        return name
    bare = name.removesuffix(".gguf")
    for folder in (download_folder(), INSTALLED / "share" / "bitrun"):
        if os.path.isfile(folder / f"{bare}.gguf"):
            return str(folder / f"{bare}.gguf")
    if len(parts) > 2 and not os.path.isdir(parts[0]):
        raise ModelError(
            f"{name}: no such file or model; if it is on the hub, "
            f"`python -m bitrun pull {bare}.gguf` downloads it"
        )
    if len(parts) > 1:
        return name
    if is_listed(bare):
        raise ModelError(f"{bare} is not here yet; `python -m bitrun pull {bare}` downloads it")
    raise ModelError(f"{name}: no such file or model; `python -m bitrun list` shows the names")
