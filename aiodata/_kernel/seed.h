/* What numpy's `SeedSequence(seed).generate_state(4, uint64)` gives, and so what seeds its PCG64.
 * The method and its constants are M. E. O'Neill's `seed_seq_fe`. */
#pragma once

#include <stdint.h>

enum { SEED_WORDS = 4 };

/* Each value is hashed with another key. */
typedef struct {
    uint32_t key, step;
} Hasher;

static inline uint32_t fold(uint32_t value) { return value ^ value >> 16; }

static inline uint32_t next_hash(Hasher *hasher, uint32_t value) {
    value ^= hasher->key;
    hasher->key *= hasher->step;
    return fold(value * hasher->key);
}

static inline void expand_seed(uint64_t seed, uint64_t words[SEED_WORDS]) {
    Hasher in = {0x43b0d7e5, 0x931e8875}, out = {0x8b51f9dd, 0x58f38ded};
    uint32_t pool[4] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    for (int i = 0; i < 4; i++) pool[i] = next_hash(&in, pool[i]);
    for (int from = 0; from < 4; from++)
        for (int to = 0; to < 4; to++)
            if (from != to)
                pool[to] = fold(0xca01f9dd * pool[to] - 0x4973f715 * next_hash(&in, pool[from]));
    for (int i = 0; i < SEED_WORDS; i++) {
        uint64_t low = next_hash(&out, pool[2 * i % 4]);
        words[i] = low | (uint64_t)next_hash(&out, pool[2 * i % 4 + 1]) << 32;
    }
}
