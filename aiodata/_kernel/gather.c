#define _DEFAULT_SOURCE /* for preadv */
#define _FILE_OFFSET_BITS 64

#include "gather.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tfrecord.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

static bool read_record(int descriptor, const Read *read) {
    uint8_t header[HEADER_SIZE], footer[FOOTER_SIZE];
    size_t length = (size_t)read->length;
    if (read->is_bare)
        return pread(descriptor, read->payload, length, read->offset) == read->length;
    struct iovec parts[] = {{header, HEADER_SIZE}, {read->payload, length}, {footer, FOOTER_SIZE}};
    ssize_t size = preadv(descriptor, parts, 3, read->offset);
    return size >= 0 && (size_t)size == HEADER_SIZE + length + FOOTER_SIZE &&
           is_sound_record(header, (Span){read->payload, read->payload + length}, footer);
}

static bool take_stamp(int descriptor, Stamp *stamp) {
    struct stat status;
    if (fstat(descriptor, &status) < 0) return false;
    int64_t modified; /* which overflows for a time that is centuries away */
    if (__builtin_mul_overflow(status.st_mtim.tv_sec, 1000000000, &modified) ||
        __builtin_add_overflow(modified, status.st_mtim.tv_nsec, &modified))
        return false;
    *stamp = (Stamp){status.st_size, modified};
    return true;
}

/* The stamp is taken last, so that a write during the reads shows too. */
static bool read_file(Read *first, Read *end) {
    int descriptor = open(first->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    Read *next = first;
    while (next < end && read_record(descriptor, next)) next++;
    bool sound = next == end && take_stamp(descriptor, &first->stamp);
    close(descriptor);
    return sound;
}

bool gather_records(Read *reads, size_t count) {
    for (Read *first = reads, *end = reads; first < reads + count; first = end) {
        while (end < reads + count && end->file == first->file) end++;
        if (!read_file(first, end)) return false;
    }
    return true;
}
