/* Each output pixel is a weighted sum of a few input pixels, its taps: first down, then across. */
#include "resize.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* A pixel's weights add up to ONE, so any weighted sum of bytes fits in 16 bits. */
enum { ONE = 256, HALF = ONE / 2 };

typedef struct {
    int taps;          /* of each output pixel */
    int *first;        /* for each output pixel, where its taps start in the needed input */
    uint16_t *weights; /* for each output pixel, one for each tap */
} Filter;

static double step(Axis axis) { return (axis.end - axis.start) / axis.size; }
static double centre(Axis axis, int pixel) { return axis.start + (pixel + 0.5) * step(axis); }
static double radius(Axis axis) { return axis.antialias ? fmax(step(axis), 1) : 1; }
static int tap_count(Axis axis) { return (int)fmin(ceil(2 * radius(axis)), axis.input_size); }

static int first_tap(Axis axis, int pixel) {
    int first = (int)(centre(axis, pixel) - radius(axis) + 0.5);
    int last_possible = axis.input_size - tap_count(axis);
    return first < 0 ? 0 : first > last_possible ? last_possible : first;
}

static bool is_copy(Axis axis) {
    return step(axis) == 1 && axis.start == (int)axis.start && !axis.mirror;
}

Range needed_input(Axis axis) {
    if (is_copy(axis)) return (Range){(int)axis.start, axis.size};
    int first = first_tap(axis, 0);
    return (Range){first, first_tap(axis, axis.size - 1) + tap_count(axis) - first};
}

static double triangle(double distance) { return fabs(distance) < 1 ? 1 - fabs(distance) : 0; }

/* `offset` is from the output pixel's centre to that of its first tap. */
static void set_weights(uint16_t *weights, int taps, double offset, double radius) {
    double total = 0, sum = 0;
    for (int tap = 0; tap < taps; tap++) total += triangle((offset + tap) / radius);
    /* Rounding the running sum, and not each weight, makes them add up to exactly ONE. */
    for (int tap = 0, given = 0; tap < taps; given += weights[tap++]) {
        sum += triangle((offset + tap) / radius);
        weights[tap] = (uint16_t)((int)(sum / total * ONE + 0.5) - given);
    }
}

/* Either array is NULL if memory runs out. The caller frees both. */
static Filter make_filter(Axis axis) {
    int taps = is_copy(axis) ? 1 : tap_count(axis), origin = needed_input(axis).first;
    Filter filter = {taps, calloc((size_t)axis.size, sizeof(int)),
                     calloc((size_t)axis.size, (size_t)taps * sizeof(uint16_t))};
    for (int i = 0; filter.first && filter.weights && i < axis.size; i++) {
        int pixel = axis.mirror ? axis.size - 1 - i : i;
        int first = is_copy(axis) ? origin + pixel : first_tap(axis, pixel);
        filter.first[i] = first - origin;
        set_weights(filter.weights + (size_t)i * taps, taps, first + 0.5 - centre(axis, pixel),
                    radius(axis));
    }
    return filter;
}

static inline void blend_rows(uint8_t *const *rows, const uint16_t *weights, int taps,
                              ptrdiff_t count, uint16_t *restrict blended) {
    /* Two taps at a time, which for most images is all of them. */
    for (int tap = 0; tap < taps; tap += 2) {
        bool is_pair = tap + 1 < taps;
        const uint8_t *a = rows[tap], *b = rows[tap + is_pair];
        uint16_t of_a = weights[tap], of_b = is_pair ? weights[tap + 1] : 0;
        for (ptrdiff_t i = 0; i < count; i++) {
            uint16_t sum = (uint16_t)((tap ? blended[i] : HALF) + a[i] * of_a + b[i] * of_b);
            blended[i] = tap + 2 < taps ? sum : sum / ONE;
        }
    }
}

/* One 64-bit product weighs all three colours, of 16 bits each. The fourth value that comes along
 * is overwritten by the next pixel, and both rows have a spare one at the end. */
static inline void blend_columns(const uint16_t *row, Filter filter, int taps, int width,
                                 uint16_t *restrict sums) {
#pragma GCC unroll 4
    for (const int *first = filter.first; first < filter.first + width; first++, sums += RGB) {
        const uint16_t *values = row + (ptrdiff_t)*first * RGB;
        uint64_t sum = 0, pixel;
        for (int tap = 0; tap < taps; tap++, values += RGB) {
            memcpy(&pixel, values, sizeof pixel);
            sum += pixel * *filter.weights++;
        }
        memcpy(sums, &sum, sizeof sum);
    }
}

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
__attribute__((target_clones("avx2", "default"))) /* the processor's own is chosen at load time */
#endif
static void blend(uint8_t *const *rows, Filter down, Filter across, Axis y, Axis x, uint16_t *row,
                  uint16_t *sums, uint8_t *restrict output) {
    ptrdiff_t input_values = RGB * needed_input(x).count, values = RGB * x.size;
    for (int i = 0; i < y.size; i++, output += values, down.weights += down.taps) {
        blend_rows(rows + down.first[i], down.weights, down.taps, input_values, row);
        /* Given the usual numbers of taps as constants, the compiler unrolls the inner loop. */
        if (across.taps == 2) blend_columns(row, across, 2, x.size, sums);
        else if (across.taps == 3) blend_columns(row, across, 3, x.size, sums);
        else if (across.taps == 4) blend_columns(row, across, 4, x.size, sums);
        else blend_columns(row, across, across.taps, x.size, sums);
        for (ptrdiff_t v = 0; v < values; v++) output[v] = (uint16_t)(sums[v] + HALF) / ONE;
    }
}

bool resize(uint8_t *const *rows, Axis y, Axis x, uint8_t *output) {
    size_t values = (size_t)x.size * RGB;
    if (is_copy(y) && is_copy(x)) {
        for (int i = 0; i < y.size; i++, output += values) memcpy(output, rows[i], values);
        return true;
    }
    Filter down = make_filter(y), across = make_filter(x);
    uint16_t *row = calloc((size_t)needed_input(x).count * RGB + 1, sizeof *row);
    uint16_t *sums = calloc(values + 1, sizeof *sums);
    bool ready = down.first && down.weights && across.first && across.weights && row && sums;
    if (ready) blend(rows, down, across, y, x, row, sums, output);
    free(down.first), free(down.weights), free(across.first), free(across.weights);
    free(row), free(sums);
    return ready;
}
