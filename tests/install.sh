#!/bin/sh
# Installs from the source archive and from a clone, deletes the source, and uses what is left.
# .ci/run calls this; it needs git, pkg-config, nm, curl and Python.
. tests/test.sh

# The page must be built in, byte for byte, and SIGTERM must end the server with status 0.
use_server() {
    grep -q '^\.TH BITRUN.*SERVER"* 1' "$prefix/share/man/man1/bitrun-server.1"
    rm -f "$TMP/log"
    "$prefix/bin/bitrun-server" "$model" --port 0 -t 1 2>"$TMP/log" &
    server=$!
    trap 'kill $server' EXIT
    for _ in $(seq 300); do
        grep -q '^listening on ' "$TMP/log" && break
        sleep 0.1
    done
    url=$(grep -o 'http://127.0.0.1:[0-9]*' "$TMP/log" | sed -n 1p)
    curl -fsS --noproxy '*' "$url/" | cmp - server/page.html
    curl -fsS --noproxy '*' "$url/v1/completions" -d '{"prompt": "ROMEO:", "max_tokens": 5, "ignore_eos": true}' |
        grep '"completion_tokens": *5'
    trap - EXIT
    kill $server
    wait $server
}

use_installation() {
    export PKG_CONFIG_PATH="$prefix/lib/pkgconfig" LD_LIBRARY_PATH="$prefix/lib"
    model=$prefix/share/bitrun/demo-bitnet.gguf
    use_server
    cd "$TMP"
    [ "$("$prefix/bin/bitrun" "$model" -p ROMEO: -n 60 | wc -w)" -gt 15 ]
    grep -q '^\.TH BITRUN 1' "$prefix/share/man/man1/bitrun.1"
    # shellcheck disable=SC2046 # lists of flags
    {
        cc -Wall -Werror examples/ask.c $(pkg-config --cflags --libs bitrun) -o shared
        cc -static examples/ask.c $(pkg-config --static --cflags --libs bitrun) -o static
    }
    [ "$(./shared "$model" "Who goes there?" | wc -w)" -gt 15 ]
    [ "$(./static "$model" "Who goes there?" | wc -w)" -gt 15 ]
    [ "$(python3 examples/generate.py "$model" ROMEO: | wc -w)" -gt 15 ]
}

# install_from SOURCE PREFIX
install_from() {
    prefix=$2
    make -s -j2 -C "$1" install PREFIX="$prefix"
    rm -rf "$TMP/examples"
    mv "$1/examples" "$TMP"
    rm -rf "$1"
}

the_archive_installs() {
    git clone -q "file://$PWD" "$TMP/source"
    make -s -C "$TMP/source" dist
    tar -xzf "$TMP"/source/bitrun-*.tar.gz -C "$TMP"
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

exactly_the_header_is_exported() {
    grep -v '^typedef' bitrun.h | grep -o 'bitrun_[a-z_]*(' | tr -d '(' | sort -u >"$TMP/declared"
    nm -g --defined-only "$TMP/second/lib/libbitrun.a" | awk 'NF == 3 { print $3 }' | sort | diff - "$TMP/declared"
    nm -D --defined-only "$TMP/second/lib/libbitrun.so" | awk '{ print $3 }' | sort | diff - "$TMP/declared"
}

# The old header has fewer options than the library knows. The checksums are of the text that the
# library of that version gave.
a_program_for_version_0_1_0_still_runs() {
    export LD_LIBRARY_PATH="$TMP/second/lib"
    sed 's/options.max_tokens = 100;/& options.seed = 1;/' examples/ask.c >"$TMP/seeded.c"
    cc -Wall -Werror -Itests/fixtures/0.1.0 "$TMP/seeded.c" -L"$TMP/second/lib" -lbitrun -o "$TMP/old"
    ldd "$TMP/old" | grep -F "libbitrun.so.0 => $TMP/second/lib"
    [ "$("$TMP/old" models/demo-bitnet.gguf "Who goes there?" | cksum)" = "560385789 266" ]
    [ "$("$TMP/old" models/demo-bonsai.gguf "Who goes there?" | cksum)" = "3751151345 239" ]
}

unset MAKEFLAGS BUILD RUN SERVE
check the_archive_installs
check a_clone_installs
check exactly_the_header_is_exported
check a_program_for_version_0_1_0_still_runs
