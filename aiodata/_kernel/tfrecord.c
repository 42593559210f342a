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

Span find_sound_records(Span data, uint64_t limit, size_t *count) {
    Span sound = {data.at, data.at}, header, payload, footer;
    *count = 0;
    while (take_span(&data, HEADER_SIZE, &header) && stored_length(header.at) <= limit &&
           take_span(&data, stored_length(header.at), &payload) &&
           take_span(&data, FOOTER_SIZE, &footer) &&
           is_sound_record(header.at, payload, footer.at)) {
        sound.end = data.at;
        ++*count;
    }
    return sound;
}

Span take_payload(Span *records) {
    const uint8_t *start = records->at + HEADER_SIZE, *end = start + stored_length(records->at);
    records->at = end + FOOTER_SIZE;
    return (Span){start, end};
}
