"""Serve the folder that `make web` writes, on loopback, with the two headers that allow threads."""

import argparse
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Plain(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """Keep quiet."""


class Isolating(Plain):
    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


def web_server(folder: str, port: int = 0, isolated: bool = True) -> ThreadingHTTPServer:
    handler = partial(Isolating if isolated else Plain, directory=folder)
    return ThreadingHTTPServer(("127.0.0.1", port), handler)


@contextmanager
def serving(folder: str, isolated: bool = True) -> Iterator[str]:
    """Serve in the background on a free port, and give the origin."""
    with web_server(folder, isolated=isolated) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="build/web")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    parser.add_argument("--no-isolation", action="store_true", help="leave the headers out")
    arguments = parser.parse_args()
    with web_server(arguments.folder, arguments.port, not arguments.no_isolation) as server:
        print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
