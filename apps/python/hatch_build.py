"""Compiles bitrun when pip builds the package, and puts the result into the wheel."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MakeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("bitrun is compiled into the package; install it without -e")
        self.scratch = tempfile.TemporaryDirectory()
        prefix = Path(self.scratch.name)
        make = os.environ.get("MAKE") or shutil.which("gmake") or "make"
        places = [f"BUILD={prefix}/build", f"RUN={prefix}/run", f"PREFIX={prefix}", "DESTDIR="]
        command = [make, "-s", f"-j{os.cpu_count() or 1}", "install", *places]
        subprocess.run(command, cwd=self.root, check=True)

        # The library's name differs between systems, so it loses its ending here.
        library = next(prefix.glob("lib/libbitrun.*0*"))
        build_data["force_include"] = {
            str(library): "bitrun/_installed/lib/libbitrun",
            str(prefix / "bin"): "bitrun/_installed/bin",
            str(prefix / "share" / "bitrun"): "bitrun/_installed/share/bitrun",
        }
        # ctypes needs no headers, so one wheel serves every version of Python.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
