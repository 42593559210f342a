/* Parsing Examples and SequenceExamples into columns. None of this touches a Python object. */
#pragma once

#include "buffer.h"
#include "wire.h"

/* A kind is the tag under which a Feature message holds such a list. */
enum { BYTES = FIELD_1, FLOAT = FIELD_2, INT64 = FIELD_3 };
/* A section is the tag under which a record holds a map. */
enum { CONTEXT = FIELD_1, SEQUENCES = FIELD_2 };
enum { MISSING = -1 };

/* One feature of many records. The caller sets `name` and `kind`, may lend `values` some memory,
 * and zeroes the rest. */
typedef struct {
    Span name;
    uint32_t kind;
    Buffer values;  /* end to end: a float, an int64_t, or a Span of the record for a string */
    Buffer counts;  /* int64_t: the number of values in each record or step, or MISSING */
    Buffer lengths; /* int64_t, for sequences: the number of steps in each record, or MISSING */
    size_t ones;    /* counts of 1 that are not in `counts` yet; at the end, all or none */

    /* In the record that is being read: the feature's map entry, or else its one number. */
    Span entry;
    bool is_scalar;
    union {
        float real;
        int64_t integer;
    } scalar;
} Column;

/* Fill the columns from one section of the records. Returns false if a record is damaged, a
 * feature is of another kind, or memory runs out. Either way, call `free_column` on each. */
bool parse_examples(const Span *records, size_t record_count, uint32_t section, Column *columns,
                    size_t column_count);

void free_column(Column *column);
