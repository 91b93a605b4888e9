#!/bin/sh
# Models by name: `bitrun list` and `bitrun NAME`. tests/cli/test_download.sh has `bitrun pull`.
. tests/helpers/program.sh

export BITRUN_MODELS="$TMP/my models" BITRUN_MODEL_LIST="$TMP/list"
case $RUN in /*) ;; *) RUN=$PWD/$RUN ;; esac
mkdir "$BITRUN_MODELS"
cp $bonsai "$BITRUN_MODELS/here.gguf"
hash=$(digits 64)
cat >"$TMP/list" <<END
here.gguf file:///none 522048 $hash MIT 1
absent.gguf file:///none 1187801280 $hash Apache-2.0 2
huge.gguf file:///none 248302272 $hash MIT 900000000
END

list_shows_size_memory_fit_and_presence() {
    run list
    grep '^NAME  *SIZE  *MEMORY  *FITS  *HERE  *LICENCE$' "$TMP/out"
    grep '^here  *1 MB  *1 MB  *yes  *yes  *MIT$' "$TMP/out"
    grep '^absent  *1.2 GB  *2 MB  *yes  *no  *Apache-2.0$' "$TMP/out"
    grep '^huge  *248 MB  *900000.0 GB  *no  *no ' "$TMP/out"
    noted "downloads into $BITRUN_MODELS"
}

the_list_may_come_from_another_editor() {
    run list
    keep
    { printf '\357\273\277' && awk '{ gsub(/ /, "\t"); printf "%s \r\n", $0 }' "$TMP/list"; } >"$TMP/saved"
    BITRUN_MODEL_LIST=$TMP/saved
    run list
    same_as_kept
    echo "short.gguf file:///none 5" >>"$TMP/saved"
    refused 1 "saved: line 4 is not" list
    tr '\n' '\r' <"$TMP/list" >"$TMP/saved"
    refused 1 "CR alone" list
}

a_name_runs_its_file() {
    run $bonsai -p A -n 8 -s 1
    keep
    for name in here here.gguf; do
        run $name -p A -n 8 -s 1
        same_as_kept
    done
}

a_file_wins_over_a_name_or_a_command() {
    run $bitnet -p A -n 8 -s 1
    keep
    mkdir "$TMP/folder"
    for name in here absent list pull rm; do
        cp $bitnet "$TMP/folder/$name"
        (cd "$TMP/folder" && run $name -p A -n 8 -s 1)
        same_as_kept
    done
}

other_files_and_folders_hide_nothing() {
    mkdir -p "$TMP/other/here"
    cd "$TMP/other"
    echo milk >list
    run list
    grep '^here ' "$TMP/out"
    run here -p A -n 1
}

a_missing_model_says_how_to_get_it() {
    refused 1 'absent is not here yet; .bitrun pull absent. downloads its 1188 MB' absent -p A
    refused 1 'abzent: No such file or model; did you mean absent?' abzent -p A
    refused 1 './absent: No such file' ./absent -p A
    refused 2 'no model given' pull
    refused 2 'no command run; .bitrun NAME. runs' run here
    refused 2 'list takes no argument' list here
}

# lay_out FILE...: in a download folder of the test's own.
lay_out() {
    BITRUN_MODELS=$(mktemp -d "$TMP/XXXXXX")
    for file; do
        mkdir -p "$(dirname "$BITRUN_MODELS/$file")"
        cp $bonsai "$BITRUN_MODELS/$file"
    done
}

left_over() { (cd "$BITRUN_MODELS" && find . ! -name . | sort | paste -s -d ' ' -); }

list_shows_every_local_file_once() {
    lay_out here.gguf mine.gguf mine.gguf.part absent.gguf.part a/b/c/d.gguf a/b/e.gguf.12ab.part notes.txt x.gguf.bak
    run list
    awk '{ print $1, $(NF - 1) }' "$TMP/out" | grep -E '^(a|here|mine|notes|x)' | paste -s -d , - >"$TMP/rows"
    [ "$(cat "$TMP/rows")" = "here yes,absent part,a/b/c/d yes,a/b/e part,mine yes" ]
    grep '^a/b/c/d  *1 MB  *?  *?  *yes  *?$' "$TMP/out"
}

rm_removes_a_model_with_its_parts() {
    lay_out m.gguf m.gguf.part m.gguf.again.part m.gguf.bak m2.gguf a/b/m.gguf a/b/c/m.gguf.12ab.part
    refused 1 'unknown is not in' rm m unknown
    run rm m a/b/c/m.gguf
    [ "$(left_over)" = "./a ./a/b ./a/b/m.gguf ./m.gguf.bak ./m2.gguf" ]
    run rm a/b/m m2.gguf
    [ "$(left_over)" = ./m.gguf.bak ]
    refused 2 'no model given' rm
}

rm_stays_inside_the_folder() {
    lay_out m.gguf
    mkdir "$TMP/outside"
    cp $bonsai "$TMP/outside/m.gguf"
    ln -s "$TMP/outside" "$BITRUN_MODELS/folder"
    ln -s "$TMP/outside/m.gguf" "$BITRUN_MODELS/link.gguf"
    for name in ../outside/m "$TMP/outside/m.gguf" folder/m folder . ''; do
        refused 1 'removes nothing elsewhere' rm "$name"
    done
    refused 1 'No such file' ../outside/m -p A
    run rm link
    [ "$(left_over)" = "./folder ./m.gguf" ]
    cmp $bonsai "$TMP/outside/m.gguf"
}

# listed_names COMMAND...
listed_names() {
    ${EMULATOR:-} "$@" list | awk 'NR > 1 && !/^demo-/ && $NF != "?" { print $1 ".gguf" }'
}

a_copy_of_the_program_knows_the_names() {
    unset BITRUN_MODEL_LIST
    mkdir "$TMP/copied"
    cp "$RUN" "$TMP/copied/run"
    awk '!/^#/ { print $1 }' models.txt >"$TMP/names"
    listed_names "$TMP/copied/run" | diff - "$TMP/names"
    echo "llama3, mistral" >"$TMP/copied/models.txt"
    listed_names "$TMP/copied/run" | diff - "$TMP/names"
    cp "$TMP/list" "$TMP/copied/models.txt"
    [ "$(listed_names "$TMP/copied/run" | paste -s -d ' ' -)" = "here.gguf absent.gguf huge.gguf" ]
}

# The Play Store's Termux starts every program through the loader. A static program has none.
the_models_beside_the_program_are_found_through_the_loader() {
    mkdir -p "$TMP/a tree/models"
    cp "$RUN" "$TMP/a tree/run"
    cp $bonsai "$TMP/a tree/models/beside.gguf"
    loader=$(ldd "$RUN" | grep -E -o '/[^ ]*/(ld-linux|ld-musl|linker)[^ ]*' | head -n 1)
    ${EMULATOR:-$loader} "$TMP/a tree/run" beside -p A -n 1
}

check list_shows_size_memory_fit_and_presence
check the_list_may_come_from_another_editor
check a_name_runs_its_file
check a_file_wins_over_a_name_or_a_command
check other_files_and_folders_hide_nothing
check a_missing_model_says_how_to_get_it
check list_shows_every_local_file_once
check rm_removes_a_model_with_its_parts
check rm_stays_inside_the_folder
check a_copy_of_the_program_knows_the_names
check the_models_beside_the_program_are_found_through_the_loader
