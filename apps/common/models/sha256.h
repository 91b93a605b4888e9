// SHA-256 (FIPS 180-4), by which publishers identify their files.
#ifndef SHA256_H
#define SHA256_H

#include "base/common.h"

enum { SHA256_DIGITS = 64 };

typedef struct {
    uint32_t state[8];
    uint8_t block[64]; // holds the last size % 64 bytes
    uint64_t size;
} Sha256;

Sha256 sha256_start(void);
void sha256_add(Sha256 *hash, const void *bytes, size_t size);
// Writes the hash of the bytes so far in lower-case hexadecimal.
void sha256_digits(Sha256 hash, char digits[SHA256_DIGITS + 1]);
void sha256_of_text(Text text, char digits[SHA256_DIGITS + 1]);

#endif
