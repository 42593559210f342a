/* Decoding a box of a JPEG, with libjpeg-turbo. _jpeg.pyi says what each function does. */
#include "module.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>
/* This one needs jpeglib.h before it. */
#include <jerror.h>

#include "resize.h"

#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2001000
#error "this needs libjpeg-turbo 2.1 or later, since earlier ones skip some rows wrongly"
#endif

enum {
    MARGIN = 4,       /* colour is interpolated between columns, so a box needs its neighbours */
    MOST_SCANS = 500, /* each scan is a pass over the whole image, yet may take only a few bytes */
};

typedef struct {
    struct jpeg_decompress_struct jpeg; /* first, so that libjpeg's pointer to it is one to this */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf on_failure;
    char message[JMSG_LENGTH_MAX];
} Decoder;

/* The axes are those of the image after it has been made `shrink` times smaller. */
typedef struct {
    int shrink;
    Axis y, x;
    uint8_t *output;
} Request;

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

static bool lies_within(Axis axis) {
    return axis.start >= 0 && axis.start < axis.end && axis.end <= axis.input_size;
}

static void read_box(Decoder *decoder, Request request) {
    j_decompress_ptr jpeg = &decoder->jpeg;
    bool is_cmyk = jpeg->num_components == 4;
    jpeg->out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGB;
    jpeg->scale_num = 1;
    jpeg->scale_denom = (unsigned)request.shrink;
    jpeg_start_decompress(jpeg);
    request.y.input_size = (int)jpeg->output_height;
    request.x.input_size = (int)jpeg->output_width;
    if (!lies_within(request.y) || !lies_within(request.x))
        fail(decoder, "the box lies outside the image");
    Range y = needed_input(request.y), x = needed_input(request.x);

    /* libjpeg moves `left` further left, to where a block starts. */
    JDIMENSION left = (JDIMENSION)Py_MAX(x.first - MARGIN, 0);
    JDIMENSION width = (JDIMENSION)Py_MIN(x.first + x.count + MARGIN, request.x.input_size) - left;
    /* Before 3.0, libjpeg-turbo gives a cropped and shrunk 4:1:0 image the wrong colours. */
    if (jpeg->max_h_samp_factor > 2 || jpeg->max_v_samp_factor > 2) {
        left = 0;
        width = jpeg->output_width;
    }
    jpeg_crop_scanline(jpeg, &left, &width);
    JDIMENSION channels = (JDIMENSION)jpeg->output_components, height = (JDIMENSION)y.count;
    /* Each row starts a byte late, since libjpeg-turbo writes to an aligned one past the cache,
     * and resizing would wait for memory. */
    JDIMENSION row_bytes = 1 + width * channels + PADDING;
    JSAMPARRAY rows = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, row_bytes, height);
    for (JDIMENSION i = 0; i < height; i++) rows[i]++;

    jpeg_skip_scanlines(jpeg, (JDIMENSION)y.first);
    for (JDIMENSION done = 0, count; done < height; done += count)
        if (!(count = jpeg_read_scanlines(jpeg, rows + done, height - done)))
            fail(decoder, "a row is missing");
    for (JDIMENSION i = 0; i < height; i++) {
        rows[i] += ((JDIMENSION)x.first - left) * channels;
        if (is_cmyk) cmyk_to_rgb(rows[i], x.count);
    }
    if (!resize(rows, request.y, request.x, request.output)) ERREXIT1(jpeg, JERR_OUT_OF_MEMORY, 0);
}

/* Read the header, and the box if one is requested. The caller then calls `finish`. */
static bool run(Decoder *decoder, PyObject *data, const Request *request) {
    j_decompress_ptr jpeg = &decoder->jpeg;
    jpeg->err = jpeg_std_error(&decoder->errors);
    decoder->errors.error_exit = on_error;
    decoder->errors.emit_message = on_message;
    decoder->progress.progress_monitor = on_progress;
    if (setjmp(decoder->on_failure)) return false;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &decoder->progress;
    jpeg_mem_src(jpeg, (const uint8_t *)PyBytes_AS_STRING(data), (size_t)PyBytes_GET_SIZE(data));
    if (!request) jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xFFFF); /* which hold EXIF */
    jpeg_read_header(jpeg, TRUE);
    if (request) read_box(decoder, *request);
    return true;
}

/* Free the decoder, and give `result` or else raise the decoder's failure. */
static PyObject *finish(Decoder *decoder, PyObject *result) {
    jpeg_destroy_decompress(&decoder->jpeg);
    if (!decoder->message[0]) return result;
    if (decoder->errors.msg_code == JERR_OUT_OF_MEMORY) return PyErr_NoMemory();
    return PyErr_Format(PyExc_ValueError, "%s", decoder->message);
}

static PyObject *header_tuple(j_decompress_ptr jpeg) {
    jpeg_saved_marker_ptr exif = jpeg->marker_list;
    while (exif && (exif->data_length < 6 || memcmp(exif->data, "Exif\0", 6))) exif = exif->next;
    return Py_BuildValue("IIy#n", jpeg->image_height, jpeg->image_width,
                         exif ? (const char *)exif->data : "",
                         (Py_ssize_t)(exif ? exif->data_length : 0),
                         (Py_ssize_t)jpeg->src->bytes_in_buffer);
}

static PyObject *py_read_header(PyObject *module, PyObject *args) {
    PyObject *data;
    Decoder decoder = {0};
    if (!PyArg_ParseTuple(args, "S", &data)) return NULL;
    return finish(&decoder, run(&decoder, data, NULL) ? header_tuple(&decoder.jpeg) : NULL);
}

static bool is_shaped_like_pixels(Py_buffer buffer) {
    const Py_ssize_t *shape = buffer.shape, most = INT_MAX / 4;
    return buffer.ndim == 3 && buffer.itemsize == 1 && buffer.len > 0 && shape[0] < most &&
           shape[1] < most && shape[2] == RGB;
}

static PyObject *py_decode(PyObject *module, PyObject *args) {
    PyObject *data, *output;
    Py_buffer buffer;
    Request request = {0};
    int antialias, mirror;
    if (!PyArg_ParseTuple(args, "Si(dddd)ppO", &data, &request.shrink, &request.y.start,
                          &request.x.start, &request.y.end, &request.x.end, &antialias, &mirror,
                          &output) ||
        PyObject_GetBuffer(output, &buffer, PyBUF_CONTIG) < 0)
        return NULL;
    if (request.shrink < 1 || request.shrink > 8 || !is_shaped_like_pixels(buffer)) {
        PyBuffer_Release(&buffer);
        return PyErr_Format(PyExc_ValueError, "the scale or the output's shape is out of range");
    }
    request.output = buffer.buf;
    request.y.size = (int)buffer.shape[0];
    request.x.size = (int)buffer.shape[1];
    request.y.antialias = request.x.antialias = antialias;
    request.x.mirror = mirror;

    Decoder decoder = {0};
    PyThreadState *released = PyEval_SaveThread();
    bool sound = run(&decoder, data, &request);
    PyEval_RestoreThread(released);
    PyBuffer_Release(&buffer);
    return finish(&decoder, sound ? Py_NewRef(Py_None) : NULL);
}

static PyMethodDef functions[] = {
    {"read_header", py_read_header, METH_VARARGS, NULL},
    {"decode", py_decode, METH_VARARGS, NULL},
    {NULL},
};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_source_digest}, GIL_NOT_USED{0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_jpeg", .m_methods = functions,
                                 .m_slots = slots};

PyMODINIT_FUNC PyInit__jpeg(void) { return PyModuleDef_Init(&definition); }
