"""Continue a text: python3 generate.py MODEL "Once upon a time". It needs `pip install .`"""

import sys

import bitrun


def main(model: str, prompt: str) -> None:
    try:
        pieces = bitrun.Model(model).generate(prompt, max_tokens=100)
        print(prompt, end="")
        for piece in pieces:
            print(piece, end="", flush=True)
        print()
    except bitrun.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
