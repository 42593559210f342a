/* This mirrors _formats/example/record.py, which describes the messages and how they merge. */
#include "example.h"

#include <stdlib.h>
#include <string.h>

#include "names.h"
#include "scalar.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "floats are copied as they are stored, which is little-endian"
#endif

static inline bool append_integer(Buffer *buffer, int64_t value) {
    return append(buffer, &value, sizeof value);
}

/* Append the values of a BytesList, FloatList or Int64List, and add their number to `count`.
 * A number that is not packed is encoded just as a packed list of one is. */
static inline bool read_list(Span list, uint32_t kind, Buffer *values, int64_t *count) {
    for (Field field; list.at < list.end;) {
        if (!take_field(&list, &field)) return false;
        Span content = field.content;
        if (kind == INT64 && (field.tag == FIELD_1 || field.tag == (1 << 3 | VARINT))) {
            for (uint64_t value; content.at < content.end; ++*count)
                if (!take_varint(&content, &value) || !append_integer(values, (int64_t)value))
                    return false;
        } else if (kind == FLOAT && (field.tag == FIELD_1 || field.tag == (1 << 3 | FIXED32))) {
            size_t size = span_size(content);
            if (size % sizeof(float) || (size && !append(values, content.at, size))) return false;
            *count += (int64_t)(size / sizeof(float));
        } else if (kind == BYTES && field.tag == FIELD_1) {
            if (!append(values, &content, sizeof content)) return false;
            ++*count;
        }
    }
    return true;
}

/* A Feature message, which may come in several parts. */
typedef struct {
    size_t start;  /* of its values in the column */
    uint32_t kind; /* of its latest list, or 0 */
    int64_t count;
} Feature;

static inline bool read_feature_part(Span part, Feature *feature, Column *column) {
    for (Field list; part.at < part.end;) {
        if (!take_field(&part, &list)) return false;
        if (list.tag != BYTES && list.tag != FLOAT && list.tag != INT64) continue;
        if (list.tag != feature->kind) { /* a list of another kind replaces those before it */
            column->values.size = feature->start;
            feature->kind = list.tag;
            feature->count = 0;
        }
        if (!read_list(list.content, list.tag, &column->values, &feature->count)) return false;
    }
    return true;
}

static inline bool finish_feature(Feature feature, Column *column) {
    if (!feature.kind) return append_integer(&column->counts, MISSING);
    return feature.kind == column->kind && append_integer(&column->counts, feature.count);
}

static inline bool store_ones(Column *column) {
    for (; column->ones; column->ones--)
        if (!append_integer(&column->counts, 1)) return false;
    return true;
}

static bool read_values(Span entry, Column *column) {
    Feature feature = {.start = column->values.size};
    for (Field field; entry.at != entry.end;) {
        if (!take_field(&entry, &field)) return false;
        if (field.tag == FIELD_2 && !read_feature_part(field.content, &feature, column))
            return false;
    }
    if (feature.kind != column->kind || feature.count != 1)
        return store_ones(column) && finish_feature(feature, column);
    column->ones++;
    return true;
}

static inline bool append_scalar(Column *column) {
    column->ones++;
    return column->kind == FLOAT ? append(&column->values, &column->scalar, sizeof(float))
                                 : append_integer(&column->values, column->scalar.integer);
}

static bool read_steps(Span entry, Column *column) {
    int64_t length = entry.at ? 0 : MISSING;
    for (Field part, step; entry.at != entry.end;) {
        if (!take_field(&entry, &part)) return false;
        while (part.tag == FIELD_2 && part.content.at < part.content.end) {
            if (!take_field(&part.content, &step)) return false;
            if (step.tag != FIELD_1) continue;
            Feature feature = {.start = column->values.size};
            if (!read_feature_part(step.content, &feature, column)) return false;
            if (!finish_feature(feature, column)) return false;
            length++;
        }
    }
    return append_integer(&column->lengths, length);
}

/* Point each column at its entry in the map. Of two entries with one name, the later stays. */
static bool find_entries(Span map, uint32_t section, NameTable *names) {
    Slot *slot = &names->start;
    for (Field entry, field; map.at < map.end;) {
        /* Most files have the same names in every record, in the same order. */
        if (section == CONTEXT && slot->next && take_scalar_entry(&map, slot->next)) {
            slot = slot->next;
            continue;
        }
        if (!take_field(&map, &entry)) return false;
        if (entry.tag != FIELD_1) continue;
        Span name = {map.at, map.at};
        for (Span rest = entry.content; rest.at < rest.end;) {
            if (!take_field(&rest, &field)) return false;
            if (field.tag == FIELD_1) name = field.content;
        }
        Slot *found = find_slot(names, key_of(name));
        if (!found->column) continue;
        found->column->entry = entry.content;
        found->column->is_scalar = false;
        slot = slot->next = found;
    }
    return true;
}

static bool read_record(Span record, uint32_t section, NameTable *names, Column *columns,
                        size_t column_count) {
    for (Field field; record.at < record.end;) {
        if (!take_field(&record, &field)) return false;
        if (field.tag == section && !find_entries(field.content, section, names)) return false;
    }
    for (Column *column = columns; column < columns + column_count; column++) {
        bool sound = column->is_scalar    ? append_scalar(column)
                     : section == CONTEXT ? read_values(column->entry, column)
                                          : read_steps(column->entry, column);
        if (!sound) return false;
        column->entry = (Span){NULL, NULL};
        column->is_scalar = false;
    }
    return true;
}

enum { RECORDS_AHEAD = 2, CACHE_LINE = 64, MOST_PREFETCHED = 2048 };

/* Another core has usually written the record, and its place in memory follows no pattern. */
static inline void prefetch(Span record) {
    for (size_t at = 0; at < span_size(record) && at < MOST_PREFETCHED; at += CACHE_LINE)
        __builtin_prefetch(record.at + at);
}

bool parse_examples(const Span *records, size_t record_count, uint32_t section, Column *columns,
                    size_t column_count) {
    NameTable names;
    bool sound = make_name_table(&names, columns, column_count);
    for (size_t i = 0; sound && i < record_count; i++) {
        if (i + RECORDS_AHEAD < record_count) prefetch(records[i + RECORDS_AHEAD]);
        sound = read_record(records[i], section, &names, columns, column_count);
    }
    for (size_t i = 0; sound && i < column_count; i++)
        sound = !columns[i].counts.size || store_ones(&columns[i]);
    free(names.slots);
    return sound;
}

void free_column(Column *column) {
    free_buffer(column->values);
    free_buffer(column->counts);
    free_buffer(column->lengths);
}
