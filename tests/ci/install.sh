#!/bin/sh
# Installs from the source archive and from a clone, deletes the source, and uses what is left.
# .ci/run calls this; it needs git, pkg-config, nm, curl and Python.
. tests/helpers/test.sh

project=$PWD

# The page must be built in, byte for byte, and SIGTERM must end the server with status 0.
use_server() {
    grep -q '^\.TH BITRUN.*SERVER"* 1' "$prefix/share/man/man1/bitrun-server.1"
    rm -f "$TMP/log"
    "$prefix/bin/bitrun-server" demo-bitnet --port 0 -t 1 2>"$TMP/log" &
    server=$!
    trap 'kill $server' EXIT
    for _ in $(seq 300); do
        grep -q '^listening on ' "$TMP/log" && break
        sleep 0.1
    done
    url=$(grep -o 'http://127.0.0.1:[0-9]*' "$TMP/log" | sed -n 1p)
    curl -fsS --noproxy '*' "$url/" | cmp - "$TMP/chat_page.html"
    curl -fsS --noproxy '*' "$url/v1/completions" -d '{"prompt": "ROMEO:", "max_tokens": 5, "ignore_eos": true}' |
        grep '"completion_tokens": *5'
    trap - EXIT
    kill $server
    wait $server
}

# The installed list gives the path on the hub, and a local server plays the mirror.
use_names() {
    export BITRUN_MODELS="$prefix/my models"
    ln -sf "$prefix/bin/bitrun" "$TMP/linked"
    [ "$("$TMP/linked" demo-bitnet -p ROMEO: -n 60 | wc -w)" -gt 15 ]
    "$TMP/linked" list | grep '^bonsai2-2b  *429 MB  *[0-9]* MB  *yes  *no '
    "$TMP/linked" list | grep '^demo-bonsai .* yes  *MIT$'
    [ "$("$TMP/linked" demo-bonsai2 -p ROMEO: -n 60 -s 1 | wc -w)" -gt 15 ]
    echo "mine.gguf https://huggingface.co/file $(wc -c <"$model") $(sha256sum <"$model" | cut -c 1-64) MIT" \
        >>"$prefix/share/bitrun/models.txt"
    rm -f "$TMP/port"
    mkfifo "$TMP/port"
    "$TMP/http_server" "$model" >"$TMP/port" &
    mirror=$!
    trap 'kill $mirror' EXIT
    read -r port <"$TMP/port"
    [ -n "$port" ]
    no_proxy='*' HF_ENDPOINT=http://127.0.0.1:$port "$TMP/linked" pull mine
    "$TMP/linked" list | grep '^mine .* yes  *MIT$'
    [ "$("$TMP/linked" mine -p ROMEO: -n 60 | wc -w)" -gt 15 ]
    "$TMP/linked" rm mine
    "$TMP/linked" list | grep '^mine .* no  *MIT$'
}

use_installation() {
    export PKG_CONFIG_PATH="$prefix/lib/pkgconfig" LD_LIBRARY_PATH="$prefix/lib"
    model=$prefix/share/bitrun/demo-bitnet.gguf
    use_server
    cd "$TMP"
    (use_names)
    [ "$("$prefix/bin/bitrun" "$model" -p ROMEO: -n 60 | wc -w)" -gt 15 ]
    grep -q '^\.TH BITRUN 1' "$prefix/share/man/man1/bitrun.1"
    # shellcheck disable=SC2046 # lists of flags
    {
        cc -Wall -Werror examples/ask.c $(pkg-config --cflags --libs bitrun) -o shared
        cc -static examples/ask.c $(pkg-config --static --cflags --libs bitrun) -o static
    }
    [ "$(./shared "$model" "Who goes there?" | wc -w)" -gt 15 ]
    [ "$(./static "$model" "Who goes there?" | wc -w)" -gt 15 ]
    [ "$(python3 "$project/tests/fixtures/0.1.0/generate.py" "$model" ROMEO: | wc -w)" -gt 15 ]
}

# install_from SOURCE PREFIX
install_from() {
    prefix=$2
    make -s -j2 -C "$1" install PREFIX="$prefix"
    rm -rf "$TMP/examples"
    mv "$1/examples" "$1/build/chat_page.html" "$TMP"
    rm -rf "$1"
}

# use_package WHAT_PIP_TAKES SOURCE_TO_DELETE
use_package() {
    rm -rf "$TMP/venv"
    python3 -m venv "$TMP/venv"
    "$TMP/venv/bin/pip" install -q --disable-pip-version-check "$1"
    rm -rf "$2"
    cd "$TMP"
    BITRUN_MODELS=$TMP/none venv/bin/python "$project/tests/ci/package.py"
    [ "$(venv/bin/python "$project/examples/generate.py" demo-bitnet ROMEO: | wc -w)" -gt 15 ]
    ls venv/lib/*/site-packages/bitrun/py.typed
}

the_archive_installs() {
    git clone -q "file://$PWD" "$TMP/source"
    make -s -C "$TMP/source" dist
    tar -xzf "$TMP"/source/bitrun-*.tar.gz -C "$TMP"
    mv "$TMP"/source/bitrun-*.tar.gz "$TMP/archive.tar.gz"
    rm -rf "$TMP/source"
    install_from "$TMP"/bitrun-*/ "$TMP/first"
    use_installation
}

a_clone_installs() {
    git clone -q "file://$PWD" "$TMP/clone"
    make -s -j2 -C "$TMP/clone" install DESTDIR="$TMP/a stage" PREFIX=/usr
    grep -x 'prefix=/usr' "$TMP/a stage/usr/lib/pkgconfig/bitrun.pc"
    make -s -C "$TMP/clone" uninstall DESTDIR="$TMP/a stage" PREFIX=/usr
    [ -z "$(find "$TMP/a stage" ! -type d)" ]
    install_from "$TMP/clone" "$TMP/second"
    use_installation
}

a_wheel_from_the_archive_works() {
    python3 -m venv "$TMP/builder"
    "$TMP/builder/bin/pip" wheel -q --disable-pip-version-check -w "$TMP/wheels" "$TMP/archive.tar.gz"
    use_package "$TMP"/wheels/bitrun-*-py3-none-*.whl "$TMP/archive.tar.gz"
}

the_package_installs_from_a_git_url() {
    git clone -q "file://$PWD" "$TMP/for pip"
    use_package "git+file://$TMP/for%20pip" "$TMP/for pip"
}

exactly_the_header_is_exported() {
    grep -v '^typedef' bitrun.h | grep -o 'bitrun_[a-z0-9_]*(' | tr -d '(' | sort -u >"$TMP/declared"
    nm -g --defined-only "$TMP/second/lib/libbitrun.a" | awk 'NF == 3 { print $3 }' | sort | diff - "$TMP/declared"
    nm -D --defined-only "$TMP/second/lib/libbitrun.so" | awk '{ print $3 }' | sort | diff - "$TMP/declared"
}

# The old header has fewer options than the library knows. The checksums are of the text that the
# library of that version gave.
a_program_for_version_0_1_0_still_runs() {
    export LD_LIBRARY_PATH="$TMP/second/lib"
    sed 's/options.max_tokens = 100;/& options.seed = 1;/' tests/fixtures/0.1.0/ask.c >"$TMP/seeded.c"
    cc -Wall -Werror -Itests/fixtures/0.1.0 "$TMP/seeded.c" -L"$TMP/second/lib" -lbitrun -o "$TMP/old"
    ldd "$TMP/old" | grep -F "libbitrun.so.0 => $TMP/second/lib"
    [ "$("$TMP/old" models/demo-bitnet.gguf "Who goes there?" | cksum)" = "560385789 266" ]
    [ "$("$TMP/old" models/demo-bonsai.gguf "Who goes there?" | cksum)" = "3751151345 239" ]
}

unset MAKEFLAGS BUILD RUN SERVE
cc -o "$TMP/http_server" tests/helpers/http_server.c
check the_archive_installs
check a_clone_installs
check a_wheel_from_the_archive_works
check the_package_installs_from_a_git_url
check exactly_the_header_is_exported
check a_program_for_version_0_1_0_still_runs
