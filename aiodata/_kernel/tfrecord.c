#include "tfrecord.h"

#include <string.h>

#include "crc32c.h"

static uint64_t stored_length(const uint8_t *header) {
    uint64_t length;
    memcpy(&length, header, sizeof length);
    return length;
}

/* The stored checksum is the CRC32C, rotated and offset. */
static bool passes(const uint8_t *data, size_t size, const uint8_t *checksum) {
    uint32_t crc = crc32c(data, size), stored;
    memcpy(&stored, checksum, sizeof stored);
    return stored == (crc >> 15 | crc << 17) + 0xA282EAD8;
}

bool is_sound_record(const uint8_t *header, Span payload, const uint8_t *footer) {
    return stored_length(header) == span_size(payload) &&
           passes(header, LENGTH_SIZE, header + LENGTH_SIZE) &&
           passes(payload.at, span_size(payload), footer);
}

bool find_sound_records(Span *data, uint64_t limit, Buffer *payloads) {
    Span rest = *data, header, payload, footer;
    while (take_span(&rest, HEADER_SIZE, &header) && stored_length(header.at) <= limit &&
           take_span(&rest, stored_length(header.at), &payload) &&
           take_span(&rest, FOOTER_SIZE, &footer) &&
           is_sound_record(header.at, payload, footer.at)) {
        if (!append(payloads, &payload, sizeof payload)) return false;
        data->end = rest.at;
    }
    if (!payloads->size) data->end = data->at;
    return true;
}
