/* Reading records from known places in many files. None of this touches a Python object. */
#pragma once

#include "buffer.h"
#include "wire.h"

/* What shows that a file has changed. */
typedef struct {
    int64_t size, modified_ns;
} Stamp;

/* One record to read. The caller sets those up to `is_bare`. */
typedef struct {
    int64_t file; /* a number that stands for `path` */
    int64_t offset, length;
    const char *path;
    uint8_t *payload; /* room for `length` bytes */
    bool is_bare;     /* or else it is framed as a TFRecord */
    size_t rank;      /* for rows: the file's number, then a byte for how far into the file it is */
    Stamp stamp;      /* set in the first read of each run */
} Read;

/* Do the reads in order. A file is opened once for each run of reads from it. Returns false unless
 * every record could be read, is sound and has the length that was expected. */
bool gather_records(Read *reads, size_t count);

/* A file's part of a run of bytes that goes on through several files. */
typedef struct {
    int64_t end;    /* in the run */
    int64_t offset; /* of its first byte, in the file */
} Extent;

/* Rows of one size to cut from such a run, which fill `target`. The arrays may be unaligned. */
typedef struct {
    const char *extents;
    size_t file_count;
    const char *numbers; /* int64_t */
    size_t count;
    uint8_t *target;
    size_t target_size;
} Rows;

/* Append the reads of the rows, by rank and with no `path`. A row takes one for each
 * file that it is in. Returns false if a row is not within the run, or memory runs out. */
bool plan_rows(Rows rows, Buffer *reads);
