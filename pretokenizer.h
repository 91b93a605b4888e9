// Splits text into the pieces (roughly, words) inside which tokens are merged. Models define their
// split by a regular expression; here each is written out by hand, to run in linear time.
#ifndef PRETOKENIZER_H
#define PRETOKENIZER_H

#include "common.h"

// What a value of the key tokenizer.ggml.pre stands for.
typedef struct {
    const char *name;
    // The bytes in the first piece of a non-empty text: at least 1.
    size_t (*piece_size)(Text text);
    bool ignore_merges; // a piece that is itself a token is taken whole
    bool add_bos;       // unless the file says otherwise
} Pretokenizer;

// Returns NULL if there is no such name.
const Pretokenizer *pretokenizer_find(Text name);

#endif
