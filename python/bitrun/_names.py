"""Finds a model by its name. cli/models/catalog.c looks in the same folders."""

import os
import sys
from pathlib import Path

from bitrun._errors import ModelError

# What `make install` wrote when the package was built.
INSTALLED = Path(__file__).parent / "_installed"


def download_folder() -> Path:
    if os.environ.get("BITRUN_MODELS"):
        return Path(os.environ["BITRUN_MODELS"])
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches" / "bitrun"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bitrun"


def find_model(name: str) -> str:
    """Return a model's path. What cannot be a name is left for the library to explain."""
    if os.path.isfile(name) or os.path.basename(name) != name:
        return name
    bare = name.removesuffix(".gguf")
    for folder in (download_folder(), INSTALLED / "share" / "bitrun"):
        if (folder / f"{bare}.gguf").is_file():
            return str(folder / f"{bare}.gguf")
    if f"\n{bare}.gguf " in (INSTALLED / "share" / "bitrun" / "models.txt").read_text():
        raise ModelError(f"{bare} is not here yet; `python -m bitrun pull {bare}` downloads it")
    raise ModelError(f"{name}: no such file or model; `python -m bitrun list` shows the names")
