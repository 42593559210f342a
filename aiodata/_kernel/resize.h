/* Bilinear resizing of RGB pixels. None of this touches a Python object. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { RGB = 3, PADDING = 32 };

/* Along one axis, the input from `start` to `end` becomes `size` pixels. Input pixel i reaches
 * from i to i + 1, and 0 <= start < end <= input_size. */
typedef struct {
    double start, end;
    int size, input_size;
    bool antialias, mirror;
} Axis;

typedef struct {
    int first, count;
} Range;

/* The input pixels that `resize` reads, which reach a little past both ends. */
Range needed_input(Axis axis);

/* `rows` holds just the needed input of both axes, and PADDING bytes after each row may be read
 * to no effect. Returns false if memory runs out. */
bool resize(uint8_t *const *rows, Axis y, Axis x, uint8_t *output);
