// Splits text into the pieces (roughly, words) inside which tokens are merged. Models define their
// split by a regular expression; here each is written out by hand, to run in linear time.
#ifndef PRETOKENIZER_H
#define PRETOKENIZER_H

#include "base/common.h"

enum { MAX_STAGES = 3 };

// What a value of the key tokenizer.ggml.pre stands for.
typedef struct {
    const char *names; // separated by spaces
    // Each stage cuts up the pieces of the one before. Given a non-empty text, it returns the bytes
    // in the first piece: at least 1.
    size_t (*stages[MAX_STAGES])(Text text);
    bool ignore_merges; // a piece that is itself a token is taken whole
    bool add_bos;       // unless the file says otherwise
} Pretokenizer;

// If there is no such name, the error lists the first name of each split.
const Pretokenizer *pretokenizer_find(Text name, Error *error);

// Set the first two fields and zero the rest.
typedef struct {
    const Pretokenizer *pretokenizer;
    Text rest;
    size_t left[MAX_STAGES]; // the bytes of `rest` that belong to each stage's current piece
} Splitter;

// Takes a piece off splitter->rest, which must not be empty.
Text splitter_next(Splitter *splitter);

#endif
