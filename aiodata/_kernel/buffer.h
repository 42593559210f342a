/* An array that grows. Sizes are in bytes. A function returns false if memory runs out. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *data;
    size_t size, capacity;
    bool is_borrowed; /* `data` is somebody else's, so growing leaves it behind */
} Buffer;

__attribute__((noinline, unused)) static bool grow(Buffer *buffer, size_t extra) {
    if (extra > SIZE_MAX / 4 || buffer->size > SIZE_MAX / 4) return false;
    size_t capacity = 2 * buffer->size + extra;
    char *data = realloc(buffer->is_borrowed ? NULL : buffer->data, capacity);
    if (!data) return false;
    if (buffer->is_borrowed) memcpy(data, buffer->data, buffer->size);
    *buffer = (Buffer){data, buffer->size, capacity};
    return true;
}

static inline void free_buffer(Buffer buffer) {
    if (!buffer.is_borrowed) free(buffer.data);
}

/* Make room for `extra` more bytes. */
static inline bool reserve(Buffer *buffer, size_t extra) {
    return extra <= buffer->capacity - buffer->size || grow(buffer, extra);
}

__attribute__((always_inline))
static inline bool append(Buffer *buffer, const void *data, size_t size) {
    if (!reserve(buffer, size)) return false;
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    return true;
}
