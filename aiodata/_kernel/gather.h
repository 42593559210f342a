/* Reading records from known places in many files. None of this touches a Python object. */
#pragma once

#include "wire.h"

/* What shows that a file has changed. */
typedef struct {
    int64_t size, modified_ns;
} Stamp;

/* One record to read. The caller sets all but `stamp`. */
typedef struct {
    int64_t file; /* a number that stands for `path` */
    int64_t offset, length;
    const char *path;
    uint8_t *payload; /* room for `length` bytes */
    bool is_bare;     /* or else it is framed as a TFRecord */
    Stamp stamp;      /* set in the first read of each run */
} Read;

/* Do the reads in order. A file is opened once for each run of reads from it. Returns false unless
 * every record could be read, is sound and has the length that was expected. */
bool gather_records(Read *reads, size_t count);
