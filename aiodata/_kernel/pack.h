/* Cutting documents into rows of one length. A segment is the part of a document in one row. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    char *tokens;               /* `row_count` rows of `length` items */
    int32_t *ids, *positions;   /* of the same shape, or both NULL */
    size_t row_count, length, item_size;
    const int64_t *place, *end; /* the numbers of the rows that are still to be filled */
    size_t column;              /* where the open row goes on */
    int32_t segments;           /* how many that row has */
} Packer;

/* Add a document of `size` items that lie `stride` bytes apart, up to the last place, or to one
 * that is out of range. */
static inline void pack_document(Packer *packer, const char *items, size_t size, ptrdiff_t stride) {
    size_t item_size = packer->item_size;
    while (size && packer->place < packer->end) {
        size_t row = (size_t)*packer->place;
        if (row >= packer->row_count) return;
        size_t room = packer->length - packer->column, count = size < room ? size : room;
        size_t start = row * packer->length + packer->column;
        char *tokens = packer->tokens + start * item_size;
        if (stride == (ptrdiff_t)item_size) memmove(tokens, items, count * item_size);
        else
            for (size_t i = 0; i < count; i++)
                memmove(tokens + i * item_size, items + (ptrdiff_t)i * stride, item_size);
        int32_t id = ++packer->segments;
        if (packer->ids) {
            int32_t *ids = packer->ids + start, *positions = packer->positions + start;
            for (int32_t i = 0; i < (int32_t)count; i++) ids[i] = id;
            for (int32_t i = 0; i < (int32_t)count; i++) positions[i] = i;
        }
        if (size -= count) items += (ptrdiff_t)count * stride;
        packer->column += count;
        if (count == room) packer->place++, packer->column = 0, packer->segments = 0;
    }
}
