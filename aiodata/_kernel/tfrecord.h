/* TFRecord framing: a length, its checksum, the payload, and the payload's checksum. */
#pragma once

#include "wire.h"

enum { LENGTH_SIZE = 8, HEADER_SIZE = 12, FOOTER_SIZE = 4 };

/* Whether both checksums are right, and the header gives the payload's length. */
bool is_sound_record(const uint8_t *header, Span payload, const uint8_t *footer);

/* The front of `data` that consists of whole, sound records of at most `limit` bytes each. */
Span find_sound_records(Span data, uint64_t limit, size_t *count);

/* Move past a record that `find_sound_records` has found, and return its payload. */
Span take_payload(Span *records);
