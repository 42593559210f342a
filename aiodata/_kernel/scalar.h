/* A shortcut for the commonest map entry: an expected name and one number, as libraries write it.
 * It has five headers, each a tag and a size of one byte:
 *
 *     entry { name "..."  Feature { list { packed values { number } } } }
 */
#pragma once

#include "names.h"

enum { HEADER = 2, HEADERS = 5 * HEADER };

/* Decode the varint of one to eight bytes that ends at `end`, which has eight readable bytes before
 * it. There is no loop, since the processor could not predict where one would end. */
static inline bool read_short_varint(const uint8_t *end, size_t size, int64_t *value) {
    const uint64_t continuation_bits = 0x8080808080808080;
    uint64_t word = word_at(end - WORD) >> (64 - 8 * size);
    if ((word & continuation_bits) != continuation_bits >> 8 >> (64 - 8 * size)) return false;
    /* Close the gaps between the groups of seven bits: in pairs, in fours, and then all eight. */
    word = (word & 0x007F007F007F007F) | (word & 0x7F007F007F007F00) >> 1;
    word = (word & 0x00003FFF00003FFF) | (word & 0x3FFF00003FFF0000) >> 2;
    *value = (int64_t)((word & 0x000000000FFFFFFF) | (word & 0x0FFFFFFF00000000) >> 4);
    return true;
}

/* A header as a number. The size is below 0x80. */
static inline uint64_t header(uint32_t tag, size_t size) { return tag | size << 8; }

/* Whether the key's name stands at `at`, with at least seven readable bytes after it. */
static inline bool is_name(const uint8_t *at, Key key) {
    size_t size = span_size(key.name);
    if (size >= WORD) return same_key(key_of((Span){at, at + size}), key);
    return !size || (word_at(at) & UINT64_MAX >> (64 - 8 * size)) == key.head;
}

/* If such an entry for this slot comes next, move past it and give its number to the column. */
static inline bool take_scalar_entry(Span *map, const Slot *slot) {
    Column *column = slot->column;
    const uint8_t *entry = map->at;
    if (span_size(*map) < HEADER || entry[0] != FIELD_1 || entry[1] >= 0x80) return false;
    size_t whole = HEADER + entry[1], name_size = span_size(slot->key.name);
    size_t around = HEADERS + name_size;
    if (whole > span_size(*map) || whole <= around || whole > around + WORD) return false;

    /* From here on, every read is within the entry. */
    size_t size = whole - around;
    const uint8_t *name = entry + 2 * HEADER, *feature = name + name_size, *end = entry + whole;
    uint64_t three_headers = header(FIELD_2, size + 2 * HEADER) |
                             header(column->kind, size + HEADER) << 16 | header(FIELD_1, size) << 32;
    if (name[-2] != FIELD_1 || name[-1] != name_size || !is_name(name, slot->key) ||
        word_at(feature - HEADER) >> 16 != three_headers)
        return false;
    if (column->kind == FLOAT && size == sizeof(float))
        memcpy(&column->scalar.real, end - size, sizeof(float));
    else if (column->kind != INT64 || !read_short_varint(end, size, &column->scalar.integer))
        return false;
    column->is_scalar = true;
    map->at = end;
    return true;
}
