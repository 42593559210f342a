/* Decoding a part of a JPEG, with libjpeg-turbo. _jpeg.pyi says what each function does. */
#include "module.h"

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include <jpeglib.h>
/* This one needs jpeglib.h before it. */
#include <jerror.h>

#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2001000
#error "this needs libjpeg-turbo 2.1 or later, since earlier ones skip some rows wrongly"
#endif

enum {
    RGB = 3,
    MARGIN = 4,       /* colour is interpolated between columns, so a part needs its neighbours */
    MOST_SCANS = 500, /* each scan is a pass over the whole image, yet may take only a few bytes */
};

typedef struct {
    struct jpeg_decompress_struct jpeg; /* first, so that libjpeg's pointer to it is one to this */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf on_failure;
    char message[JMSG_LENGTH_MAX];
} Decoder;

/* A rectangle of the image, after that has been made `shrink` times smaller. */
typedef struct {
    int shrink, top, left, height, width, mirror;
} Part;

static void fail(Decoder *decoder, const char *message) {
    snprintf(decoder->message, sizeof decoder->message, "%s", message);
    longjmp(decoder->on_failure, 1);
}

static void on_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    fail((Decoder *)jpeg, message);
}

/* libjpeg only warns of lost data, and makes up the pixels. Its other warnings are harmless. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                    code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    Decoder *decoder = (Decoder *)jpeg;
    if (decoder->jpeg.input_scan_number > MOST_SCANS) fail(decoder, "it has too many scans");
}

/* CMYK files are stored inverted, so each ink's value is the share of light that it lets pass. */
static void cmyk_to_rgb(uint8_t *pixels, int count) {
    for (int i = 0; i < count; i++) {
        int white = pixels[4 * i + 3];
        for (int c = 0; c < RGB; c++)
            pixels[RGB * i + c] = (uint8_t)((pixels[4 * i + c] * white + 127) / 255);
    }
}

static void copy_mirrored(uint8_t *restrict to, const uint8_t *restrict from, int count) {
    for (int i = 0; i < count; i++) memcpy(to + RGB * i, from + RGB * (count - 1 - i), RGB);
}

static void read_part(Decoder *decoder, const Part *part, uint8_t *pixels) {
    j_decompress_ptr jpeg = &decoder->jpeg;
    bool is_cmyk = jpeg->num_components == 4;
    jpeg->out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGB;
    jpeg->scale_num = 1;
    jpeg->scale_denom = (unsigned)part->shrink;
    jpeg_start_decompress(jpeg);
    JDIMENSION right = (JDIMENSION)(part->left + part->width);
    if (right > jpeg->output_width || (JDIMENSION)(part->top + part->height) > jpeg->output_height)
        fail(decoder, "the part lies outside the image");

    /* libjpeg moves `first` to the left, to where a block starts. */
    JDIMENSION first = (JDIMENSION)Py_MAX(part->left - MARGIN, 0);
    JDIMENSION count = Py_MIN(right + MARGIN, jpeg->output_width) - first;
    jpeg_crop_scanline(jpeg, &first, &count);
    JDIMENSION channels = (JDIMENSION)jpeg->output_components;
    JSAMPARRAY row = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, count * channels, 1);
    uint8_t *wanted = row[0] + ((JDIMENSION)part->left - first) * channels;
    size_t row_size = (size_t)part->width * RGB;

    jpeg_skip_scanlines(jpeg, (JDIMENSION)part->top);
    for (int y = 0; y < part->height; y++, pixels += row_size) {
        if (jpeg_read_scanlines(jpeg, row, 1) != 1) fail(decoder, "a row is missing");
        if (is_cmyk) cmyk_to_rgb(wanted, part->width);
        if (part->mirror) copy_mirrored(pixels, wanted, part->width);
        else memcpy(pixels, wanted, row_size);
    }
}

/* Read the header, and the part if there is one. On failure, `decoder->message` says why. */
static bool run(Decoder *decoder, PyObject *data, const Part *part, uint8_t *pixels) {
    j_decompress_ptr jpeg = &decoder->jpeg;
    jpeg->err = jpeg_std_error(&decoder->errors);
    decoder->errors.error_exit = on_error;
    decoder->errors.emit_message = on_message;
    decoder->progress.progress_monitor = on_progress;
    if (setjmp(decoder->on_failure)) {
        jpeg_destroy_decompress(jpeg);
        return false;
    }
    jpeg_create_decompress(jpeg);
    jpeg->progress = &decoder->progress;
    jpeg_mem_src(jpeg, (const uint8_t *)PyBytes_AS_STRING(data), (size_t)PyBytes_GET_SIZE(data));
    jpeg_read_header(jpeg, TRUE);
    if (part) read_part(decoder, part, pixels);
    jpeg_destroy_decompress(jpeg);
    return true;
}

static PyObject *py_read_size(PyObject *module, PyObject *args) {
    PyObject *data;
    Decoder decoder = {0};
    if (!PyArg_ParseTuple(args, "S", &data)) return NULL;
    if (!run(&decoder, data, NULL, NULL))
        return PyErr_Format(PyExc_ValueError, "%s", decoder.message);
    return Py_BuildValue("II", decoder.jpeg.image_height, decoder.jpeg.image_width);
}

static bool is_within(int start, int size) {
    return start >= 0 && size > 0 && size <= JPEG_MAX_DIMENSION - start;
}

static PyObject *py_decode(PyObject *module, PyObject *args) {
    PyObject *data;
    Part part;
    if (!PyArg_ParseTuple(args, "Si(iiii)p", &data, &part.shrink, &part.top, &part.left,
                          &part.height, &part.width, &part.mirror))
        return NULL;
    if (part.shrink < 1 || part.shrink > 8 || !is_within(part.top, part.height) ||
        !is_within(part.left, part.width) || part.height > PY_SSIZE_T_MAX / RGB / part.width)
        return PyErr_Format(PyExc_ValueError, "the part is out of range");
    PyObject *pixels = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)part.height * part.width * RGB);
    if (!pixels) return NULL;

    Decoder decoder = {0};
    PyThreadState *released = PyEval_SaveThread();
    bool sound = run(&decoder, data, &part, (uint8_t *)PyBytes_AS_STRING(pixels));
    PyEval_RestoreThread(released);
    if (sound) return pixels;
    Py_DECREF(pixels);
    return PyErr_Format(PyExc_ValueError, "%s", decoder.message);
}

static PyMethodDef functions[] = {
    {"read_size", py_read_size, METH_VARARGS, NULL},
    {"decode", py_decode, METH_VARARGS, NULL},
    {NULL},
};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_source_digest}, GIL_NOT_USED{0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_jpeg", .m_methods = functions,
                                 .m_slots = slots};

PyMODINIT_FUNC PyInit__jpeg(void) { return PyModuleDef_Init(&definition); }
