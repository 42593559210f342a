/* Reading eight bytes at once, from any address. */
#pragma once

#include <stdint.h>
#include <string.h>

enum { WORD = sizeof(uint64_t) };

static inline uint64_t word_at(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, WORD);
    return word;
}
