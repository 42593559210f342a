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
static double radius(Axis axis) { return axis.antialias && step(axis) > 1 ? step(axis) : 1; }
static int tap_count(Axis axis) { return (int)fmin(ceil(2 * radius(axis)), axis.input_size); }

static int first_tap(Axis axis, int taps, int pixel) {
    int first = (int)(centre(axis, pixel) - radius(axis) + 0.5);
    int last_possible = axis.input_size - taps;
    return first < 0 ? 0 : first > last_possible ? last_possible : first;
}

static bool is_copy(Axis axis) {
    return step(axis) == 1 && axis.start == (int)axis.start && !axis.mirror;
}

Range needed_input(Axis axis) {
    if (is_copy(axis)) return (Range){(int)axis.start, axis.size};
    int taps = tap_count(axis), first = first_tap(axis, taps, 0);
    return (Range){first, first_tap(axis, taps, axis.size - 1) + taps - first};
}

static double triangle(double distance) { return fabs(distance) < 1 ? 1 - fabs(distance) : 0; }

/* `offset` is from the output pixel's centre to that of its first tap. */
static void set_weights(uint16_t *weights, int taps, double offset, double radius) {
    double total = 0, sum = 0;
    for (int tap = 0; tap < taps; tap++) total += triangle((offset + tap) / radius);
    /* Rounding the running sum, and not each weight, makes them add up to exactly ONE. */
    int given = 0;
    for (int tap = 0; tap < taps - 1; given += weights[tap++]) {
        sum += triangle((offset + tap) / radius);
        weights[tap] = (uint16_t)((int)(sum / total * ONE + 0.5) - given);
    }
    weights[taps - 1] = (uint16_t)(ONE - given);
}

/* Either array is NULL if memory runs out. The caller frees both. */
static Filter make_filter(Axis axis) {
    int taps = is_copy(axis) ? 1 : tap_count(axis), origin = needed_input(axis).first;
    Filter filter = {taps, calloc((size_t)axis.size, sizeof(int)),
                     calloc((size_t)axis.size, (size_t)taps * sizeof(uint16_t))};
    for (int i = 0; filter.first && filter.weights && i < axis.size; i++) {
        int pixel = axis.mirror ? axis.size - 1 - i : i;
        int first = is_copy(axis) ? origin + pixel : first_tap(axis, taps, pixel);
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

/* In a band, BAND rows are interleaved value by value. A pixel of all the rows then lies in one
 * vector of LANES values, and one product weighs it. The SPARE lanes reach into the next pixel,
 * whose own result overwrites them. */
enum { BAND = 4, BAND_PIXEL = BAND * RGB, LANES = 16, SPARE = LANES - BAND_PIXEL };
typedef uint16_t Sums __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef uint8_t Bytes __attribute__((vector_size(LANES), aligned(1), may_alias));

static inline void blend_columns(const uint16_t *band, Filter filter, int taps, int width,
                                 uint8_t *restrict blended) {
#pragma GCC unroll 4
    for (int i = 0; i < width; i++, blended += BAND_PIXEL) {
        const uint16_t *values = band + (ptrdiff_t)filter.first[i] * BAND_PIXEL;
        Sums sums = {0};
        for (int tap = 0; tap < taps; tap++, values += BAND_PIXEL)
            sums += *(const Sums *)values * *filter.weights++;
        *(Bytes *)blended = __builtin_convertvector((sums + (uint16_t)HALF) / (uint16_t)ONE, Bytes);
    }
}

static inline void to_band(const uint16_t *rows, ptrdiff_t count, uint16_t *restrict band) {
    for (ptrdiff_t i = 0; i < count; i++)
        for (int row = 0; row < BAND; row++) band[BAND * i + row] = rows[row * count + i];
}

static inline void to_rows(const uint8_t *band, ptrdiff_t count, uint8_t *restrict rows) {
    for (ptrdiff_t i = 0; i < count; i++)
        for (int row = 0; row < BAND; row++) rows[row * count + i] = band[BAND * i + row];
}

/* The values of a row, rounded up so that no loop has to finish it a value at a time. */
static size_t padded(int width) { return ((size_t)width * RGB + PADDING - 1) / PADDING * PADDING; }

/* Each half of `scratch` fits a band of the input or the output. A step reads one and fills the
 * other. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
__attribute__((target_clones("avx2", "default"))) /* the processor's own is chosen at load time */
#endif
static void blend(uint8_t *const *rows, Filter down, Filter across, Axis y, Axis x,
                  uint16_t *scratch, size_t band_size, uint8_t *output) {
    uint16_t *unbanded = scratch, *band = scratch + band_size;
    uint8_t *resized = (uint8_t *)unbanded, *last_rows = (uint8_t *)band;
    ptrdiff_t input_values = (ptrdiff_t)padded(needed_input(x).count), values = RGB * x.size;
    for (int top = 0; top < y.size; top += BAND, output += BAND * values) {
        int height = y.size - top < BAND ? y.size - top : BAND;
        for (int i = 0; i < height; i++, down.weights += down.taps)
            blend_rows(rows + down.first[top + i], down.weights, down.taps, input_values,
                       unbanded + i * input_values);
        to_band(unbanded, input_values, band);
        /* Given the usual numbers of taps as constants, the compiler unrolls the inner loop. */
        if (across.taps == 2) blend_columns(band, across, 2, x.size, resized);
        else if (across.taps == 3) blend_columns(band, across, 3, x.size, resized);
        else if (across.taps == 4) blend_columns(band, across, 4, x.size, resized);
        else blend_columns(band, across, across.taps, x.size, resized);
        to_rows(resized, values, height == BAND ? output : last_rows);
        if (height < BAND) memcpy(output, last_rows, (size_t)(height * values));
    }
}

bool resize(uint8_t *const *rows, Axis y, Axis x, uint8_t *output) {
    size_t values = (size_t)x.size * RGB;
    if (is_copy(y) && is_copy(x)) {
        for (int i = 0; i < y.size; i++, output += values) memcpy(output, rows[i], values);
        return true;
    }
    Filter down = make_filter(y), across = make_filter(x);
    size_t band_size = padded((int)fmax(needed_input(x).count, x.size)) * BAND + SPARE;
    uint16_t *scratch = calloc(2 * band_size, sizeof *scratch);
    bool ready = down.first && down.weights && across.first && across.weights && scratch;
    if (ready) blend(rows, down, across, y, x, scratch, band_size, output);
    free(down.first), free(down.weights), free(across.first), free(across.weights);
    free(scratch);
    return ready;
}
