/* Finding a column by its name: a hash table with linear probing. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "example.h"
#include "word.h"

/* A name, with its first and last eight bytes, which for most names are all of it. A shorter one is
 * its head alone, padded with zeros. */
typedef struct {
    Span name;
    uint64_t head, tail;
} Key;

typedef struct Slot {
    Key key;
    Column *column;    /* NULL in most slots, so every search ends */
    struct Slot *next; /* the one whose name came after this one's the last time, or NULL */
} Slot;

typedef struct {
    Slot *slots;
    size_t mask; /* the number of slots, which is a power of two, less one */
    Slot start;  /* stands before the first name of a record */
} NameTable;

static inline Key key_of(Span name) {
    if (span_size(name) >= WORD) return (Key){name, word_at(name.at), word_at(name.end - WORD)};
    Key key = {name, 0, 0};
    while (name.at < name.end) key.head = key.head << 8 | *--name.end;
    return key;
}

static inline bool same_key(Key a, Key b) {
    size_t size = span_size(a.name);
    return a.head == b.head && a.tail == b.tail && size == span_size(b.name) &&
           (size <= 2 * WORD || !memcmp(a.name.at, b.name.at, size));
}

/* A product carries changes only upward, so the upper half is then folded into the lower. */
static inline uint64_t mix(uint64_t word) {
    word *= 0x9E3779B97F4A7C15;
    return word ^ word >> 32;
}

static inline size_t hash_key(Key key) {
    uint64_t hash = mix(key.head);
    for (size_t at = WORD; at + WORD < span_size(key.name); at += WORD)
        hash = mix(hash ^ word_at(key.name.at + at));
    return (size_t)(mix(mix(hash ^ key.tail)) >> 32);
}

/* The slot that holds this key, or else the empty one where it would go. */
static inline Slot *find_slot(const NameTable *table, Key key) {
    for (size_t i = hash_key(key);; i++) {
        Slot *slot = &table->slots[i & table->mask];
        if (!slot->column || same_key(slot->key, key)) return slot;
    }
}

/* The caller frees `table->slots`. Returns false if memory runs out. */
static inline bool make_name_table(NameTable *table, Column *columns, size_t count) {
    size_t size = 8;
    while (size < 4 * count) size *= 2;
    *table = (NameTable){.slots = calloc(size, sizeof(Slot)), .mask = size - 1};
    if (!table->slots) return false;
    for (size_t i = 0; i < count; i++) {
        Key key = key_of(columns[i].name);
        *find_slot(table, key) = (Slot){key, &columns[i], NULL};
    }
    return true;
}
