/* TFRecord framing: a length, its checksum, the payload, and the payload's checksum. */
#pragma once

#include "wire.h"

enum { LENGTH_SIZE = 8, HEADER_SIZE = 12, FOOTER_SIZE = 4 };

/* The front of `data` that consists of whole, sound records of at most `limit` bytes each. */
Span find_sound_records(Span data, uint64_t limit, size_t *count);

/* Move past a record that `find_sound_records` has found, and return its payload. */
Span take_payload(Span *records);

/* Read the record at `offset` of a file. Returns false unless it is sound and has this length. */
bool read_record_at(int descriptor, int64_t offset, uint8_t *payload, size_t length);
