"""Continue a text through ctypes: python3 generate.py MODEL.gguf "Once upon a time" """

import sys
from ctypes import (
    CDLL,
    CFUNCTYPE,
    Structure,
    byref,
    c_int,
    c_size_t,
    c_void_p,
    create_string_buffer,
    string_at,
)

ADD_BOS = 1
CALLBACK = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)


class Options(Structure):
    """The start of bitrun_options. The fields that are left out keep their defaults."""

    _fields_ = [("size", c_size_t), ("max_tokens", c_int), ("top_k", c_int)]


def show(_user: int, text: int, size: int) -> int:
    print(string_at(text, size).decode(), end="", flush=True)
    return 0


def main(path: str, prompt: str) -> None:
    bitrun = CDLL("libbitrun.dylib" if sys.platform == "darwin" else "libbitrun.so.0")
    bitrun.bitrun_open.restype = bitrun.bitrun_context_new.restype = c_void_p
    error = create_string_buffer(512)

    def check(ok: object) -> None:
        if not ok:
            sys.exit(error.value.decode(errors="replace"))

    model = c_void_p(bitrun.bitrun_open(path.encode(), None, error))
    check(model)
    context = c_void_p(bitrun.bitrun_context_new(model, None, error))
    check(context)

    text = prompt.encode()
    ids = (c_int * bitrun.bitrun_context_size(context))()
    count = bitrun.bitrun_tokenize(model, text, c_size_t(len(text)), ADD_BOS, ids, len(ids), error)
    if count > len(ids):
        sys.exit("the prompt is too long")
    check(count >= 0 and bitrun.bitrun_evaluate(context, ids, count, error) >= 0)

    print(prompt, end="")
    options = Options(size=Options.top_k.offset + Options.top_k.size, max_tokens=100, top_k=-1)
    check(bitrun.bitrun_generate(context, byref(options), CALLBACK(show), None, error) >= 0)
    print()
    bitrun.bitrun_context_free(context)
    bitrun.bitrun_close(model)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
