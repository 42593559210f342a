/* TFRecord framing: a length, its checksum, the payload, and the payload's checksum. */
#pragma once

#include "buffer.h"
#include "wire.h"

enum { LENGTH_SIZE = 8, HEADER_SIZE = 12, FOOTER_SIZE = 4 };

/* Whether both checksums are right, and the header gives the payload's length. */
bool is_sound_record(const uint8_t *header, Span payload, const uint8_t *footer);

/* Cut `data` down to its front that consists of whole, sound records of at most `limit` bytes each.
 * `payloads` starts empty, and gets a Span for each. Returns false if memory runs out. */
bool find_sound_records(Span *data, uint64_t limit, Buffer *payloads);
