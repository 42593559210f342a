/* Finding a column by its name: a hash table with linear probing. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "example.h"

typedef struct {
    Column **slots; /* most are NULL, so every search ends */
    size_t mask;    /* the number of slots, which is a power of two, less one */
} NameTable;

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    return (hash ^ hash >> 32 ^ word) * 0x9E3779B97F4A7C15;
}

static inline size_t hash_name(Span name) {
    uint64_t hash = span_size(name), word = 0;
    if (span_size(name) < sizeof word) {
        while (name.at < name.end) word = word << 8 | *name.at++;
    } else {
        for (; span_size(name) > sizeof word; name.at += sizeof word) {
            memcpy(&word, name.at, sizeof word);
            hash = mix(hash, word);
        }
        memcpy(&word, name.end - sizeof word, sizeof word); /* it may overlap the one before */
    }
    /* A product carries changes only upward, and names tend to differ in their last bytes. */
    return (size_t)(mix(mix(hash, word), 0) >> 32);
}

/* The slot that holds the column of this name, or else the empty one where it would go. */
static inline Column **find_slot(const NameTable *table, Span name) {
    for (size_t i = hash_name(name);; i++) {
        Column **slot = &table->slots[i & table->mask];
        if (!*slot) return slot;
        Span other = (*slot)->name;
        if (span_size(other) == span_size(name) && !memcmp(other.at, name.at, span_size(name)))
            return slot;
    }
}

/* The caller frees `table->slots`. Returns false if memory runs out. */
static inline bool make_name_table(NameTable *table, Column *columns, size_t count) {
    size_t size = 8;
    while (size < 8 * count) size *= 2;
    *table = (NameTable){calloc(size, sizeof(Column *)), size - 1};
    if (!table->slots) return false;
    for (size_t i = 0; i < count; i++) *find_slot(table, columns[i].name) = &columns[i];
    return true;
}
