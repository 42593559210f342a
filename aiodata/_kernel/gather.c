#define _GNU_SOURCE /* for preadv and O_NOATIME */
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

/* Up to this size, one plain read and a copy are quicker than a read into three parts. */
enum { SHORT_RECORD = 1 << 12 };
enum { CACHE_LINE = 64 };
enum { MANY_READS = 16 }; /* of one file, which are worth a system call to make them quicker */

static bool read_short_record(int descriptor, const Read *read) {
    uint8_t frame[HEADER_SIZE + SHORT_RECORD + FOOTER_SIZE];
    Span payload = {frame + HEADER_SIZE, frame + HEADER_SIZE + read->length};
    size_t size = HEADER_SIZE + span_size(payload) + FOOTER_SIZE;
    /* The payload's memory comes into the cache during the system call. */
    for (int64_t at = 0; at < read->length; at += CACHE_LINE)
        __builtin_prefetch(read->payload + at, 1);
    if (pread(descriptor, frame, size, read->offset) != (ssize_t)size) return false;
    memcpy(read->payload, payload.at, span_size(payload));
    return is_sound_record(frame, payload, payload.end);
}

static bool read_record(int descriptor, const Read *read) {
    uint8_t header[HEADER_SIZE], footer[FOOTER_SIZE];
    size_t length = (size_t)read->length;
    if (read->is_bare)
        return pread(descriptor, read->payload, length, read->offset) == read->length;
    if (length <= SHORT_RECORD) return read_short_record(descriptor, read);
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

/* Keeping the time of access takes a tenth of a read from memory. The first read has set it, as it
 * must, since some file systems delete what seems unused. This fails, with no harm, for a file of
 * another user. */
static void stop_noting_access(int descriptor) {
#ifdef O_NOATIME
    fcntl(descriptor, F_SETFL, O_NOATIME);
#endif
}

/* The stamp is taken last, so that a write during the reads shows too. */
static bool read_file(Read *first, Read *end) {
    int descriptor = open(first->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    Read *next = first;
    for (; next < end && read_record(descriptor, next); next++)
        if (next == first && end - first >= MANY_READS) stop_noting_access(descriptor);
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

static Extent extent_of(Rows rows, size_t file) {
    Extent extent;
    memcpy(&extent, rows.extents + file * sizeof extent, sizeof extent);
    return extent;
}

/* The first file that ends after this place in the run, or else the number of files. */
static size_t file_at(Rows rows, int64_t place) {
    size_t low = 0, high = rows.file_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (extent_of(rows, middle).end > place) high = middle;
        else low = middle + 1;
    }
    return low;
}

static bool plan_row(Rows rows, int64_t place, int64_t size, uint8_t *target, Buffer *reads) {
    while (size) {
        size_t file = file_at(rows, place);
        if (file == rows.file_count) return false;
        Extent extent = extent_of(rows, file);
        int64_t first = file ? extent_of(rows, file - 1).end : 0, left = extent.end - place;
        Read read = {(int64_t)file, .length = left < size ? left : size, .payload = target,
                     .is_bare = true};
        if (first < 0 || __builtin_add_overflow(extent.offset, place - first, &read.offset))
            return false;
        read.rank = file << 8 | (size_t)((place - first) / ((extent.end - first) / 256 + 1));
        if (!append(reads, &read, sizeof read)) return false;
        place += read.length, target += read.length, size -= read.length;
    }
    return true;
}

/* A radix sort, so that a disk seeks one way. `qsort` would add a tenth to reads from memory. */
static bool sort_by_rank(Buffer *buffer, size_t file_count) {
    size_t count = buffer->size / sizeof(Read);
    for (int shift = 0; (file_count * 256 - 1) >> shift; shift += 8) {
        Read *reads = (Read *)buffer->data, *sorted = malloc(buffer->size);
        if (!sorted) return false;
        size_t starts[256 + 1] = {0};
        for (size_t i = 0; i < count; i++) starts[(reads[i].rank >> shift & 0xFF) + 1]++;
        for (int digit = 1; digit < 256; digit++) starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++) sorted[starts[reads[i].rank >> shift & 0xFF]++] = reads[i];
        free(reads);
        *buffer = (Buffer){(char *)sorted, buffer->size, buffer->size};
    }
    return true;
}

bool plan_rows(Rows rows, Buffer *reads) {
    if (!rows.count || !rows.target_size || rows.target_size % rows.count) return false;
    int64_t size = (int64_t)(rows.target_size / rows.count), number, place;
    for (size_t i = 0; i < rows.count; i++) {
        memcpy(&number, rows.numbers + i * sizeof number, sizeof number);
        if (number < 0 || __builtin_mul_overflow(number, size, &place) ||
            !plan_row(rows, place, size, rows.target + i * (size_t)size, reads))
            return false;
    }
    return sort_by_rank(reads, rows.file_count);
}
