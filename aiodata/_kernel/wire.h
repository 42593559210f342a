/* Reading the protocol buffer wire format. Every read is checked against the end of its span. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A tag is a field's number times eight, plus its wire type. */
enum { VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 };
enum { FIELD_1 = 1 << 3 | DELIMITED, FIELD_2 = 2 << 3 | DELIMITED, FIELD_3 = 3 << 3 | DELIMITED };

typedef struct {
    const uint8_t *at, *end;
} Span;

typedef struct {
    uint32_t tag;
    Span content;
} Field;

static inline size_t span_size(Span span) { return (size_t)(span.end - span.at); }

/* Each `take_` function moves `from` past what it reads, and returns false if that is damaged. */

static inline bool take_varint(Span *from, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && from->at < from->end; shift += 7) {
        uint8_t byte = *from->at++;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

static inline bool take_span(Span *from, uint64_t size, Span *taken) {
    if (size > span_size(*from)) return false;
    *taken = (Span){from->at, from->at + size};
    from->at += size;
    return true;
}

/* A field, or the mark at either end of a group, which has no content. */
static inline bool take_field_or_mark(Span *from, Field *field) {
    uint64_t tag, number;
    if (!take_varint(from, &tag) || tag < 8 || tag > UINT32_MAX) return false;
    field->tag = (uint32_t)tag;
    switch (tag & 7) {
    case VARINT:
        field->content.at = from->at;
        if (!take_varint(from, &number)) return false;
        field->content.end = from->at;
        return true;
    case DELIMITED: return take_varint(from, &number) && take_span(from, number, &field->content);
    case FIXED32: return take_span(from, 4, &field->content);
    case FIXED64: return take_span(from, 8, &field->content);
    case GROUP_START:
    case GROUP_END: return take_span(from, 0, &field->content);
    default: return false;
    }
}

/* Examples have no groups, so a group and all that is inside it count as one unknown field. */
static bool take_any_field(Span *from, Field *field) {
    ptrdiff_t open_groups = 0;
    do {
        if (!take_field_or_mark(from, field)) return false;
        open_groups += ((field->tag & 7) == GROUP_START) - ((field->tag & 7) == GROUP_END);
    } while (open_groups > 0);
    return open_groups == 0;
}

static inline bool take_field(Span *from, Field *field) {
    /* Nearly every field of an Example has one of three tags, and a size of one byte. */
    if (span_size(*from) >= 2) {
        uint8_t tag = from->at[0], size = from->at[1];
        if ((tag == FIELD_1 || tag == FIELD_2 || tag == FIELD_3) && size < 0x80) {
            from->at += 2;
            field->tag = tag;
            return take_span(from, size, &field->content);
        }
    }
    /* The call gets copies, so that the compiler can keep the originals in registers. */
    Span rest = *from;
    Field found = {0};
    bool sound = take_any_field(&rest, &found);
    *from = rest, *field = found;
    return sound;
}
