/* The Python side of records and rows. _records.pyi says what each function does. */
#include "module.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include "crc32c.h"
#include "example.h"
#include "gather.h"
#include "pack.h"
#include "seed.h"
#include "tfrecord.h"

/* Taking the GIL back can cost more than a short job does, so it is kept for those. */
enum { LONG_JOB_BYTES = 1 << 18, LONG_JOB_RECORDS = 32, LONG_RECORD_BYTES = 1 << 12 };

static PyThreadState *release_gil_if(bool is_long) { return is_long ? PyEval_SaveThread() : NULL; }

static void restore_gil(PyThreadState *released) {
    if (released) PyEval_RestoreThread(released);
}

static Span span_of(PyObject *bytes) {
    const uint8_t *start = (const uint8_t *)PyBytes_AS_STRING(bytes);
    return (Span){start, start + PyBytes_GET_SIZE(bytes)};
}

static PyObject *bytes_of(Span span) {
    return PyBytes_FromStringAndSize((const char *)span.at, (Py_ssize_t)span_size(span));
}

static PyObject *py_crc32c(PyObject *module, PyObject *args) {
    PyObject *bytes;
    if (!PyArg_ParseTuple(args, "S", &bytes)) return NULL;
    Span data = span_of(bytes);
    PyThreadState *released = release_gil_if(span_size(data) >= LONG_JOB_BYTES);
    uint32_t crc = crc32c(data.at, span_size(data));
    restore_gil(released);
    return PyLong_FromUnsignedLong(crc);
}

/* The two forms in which the payloads of sound records are given. */
typedef PyObject *Payloads(Span sound, const Span *found, size_t count);

/* Copying is most of the work for long records, so those are filled without the GIL. */
static PyObject *payload_list(Span sound, const Span *found, size_t count) {
    bool are_long = span_size(sound) >= Py_MAX(LONG_JOB_BYTES, count * LONG_RECORD_BYTES);
    PyObject *records = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; records && i < count; i++) {
        const char *content = are_long ? NULL : (const char *)found[i].at;
        PyObject *record = PyBytes_FromStringAndSize(content, (Py_ssize_t)span_size(found[i]));
        if (record) PyList_SET_ITEM(records, i, record);
        else Py_CLEAR(records);
    }
    if (!records || !are_long) return records;
    PyObject_GC_UnTrack(records); /* so that no other thread can come upon it meanwhile */
    PyThreadState *released = PyEval_SaveThread();
    for (size_t i = 0; i < count; i++)
        memcpy(PyBytes_AS_STRING(PyList_GET_ITEM(records, i)), found[i].at, span_size(found[i]));
    PyEval_RestoreThread(released);
    PyObject_GC_Track(records);
    return records;
}

static PyObject *payload_bounds(Span sound, const Span *found, size_t count) {
    PyObject *array = PyArray_SimpleNew(2, ((npy_intp[]){(npy_intp)count, 2}), NPY_INT64);
    for (size_t i = 0; array && i < count; i++) {
        int64_t *bounds = PyArray_GETPTR2((PyArrayObject *)array, i, 0);
        bounds[0] = found[i].at - sound.at, bounds[1] = found[i].end - sound.at;
    }
    return array;
}

static PyObject *split(Span data, Py_ssize_t start, Py_ssize_t limit, Payloads *payloads) {
    Span before;
    if (start < 0 || limit < 0 || !take_span(&data, (uint64_t)start, &before))
        return PyErr_Format(PyExc_ValueError, "start or limit is out of range");

    Buffer found = {0};
    PyThreadState *released = release_gil_if(span_size(data) >= LONG_JOB_BYTES);
    bool has_memory = find_sound_records(&data, (uint64_t)limit, &found);
    restore_gil(released);

    size_t count = found.size / sizeof(Span);
    PyObject *records = has_memory ? payloads(data, (Span *)found.data, count) : PyErr_NoMemory();
    free(found.data);
    return records ? Py_BuildValue("Nn", records, start + (Py_ssize_t)span_size(data)) : NULL;
}

static PyObject *split_buffer(PyObject *args, Payloads *payloads) {
    Py_buffer buffer;
    Py_ssize_t start, limit;
    if (!PyArg_ParseTuple(args, "y*nn", &buffer, &start, &limit)) return NULL;
    const uint8_t *data = buffer.buf;
    PyObject *result = split((Span){data, data + buffer.len}, start, limit, payloads);
    PyBuffer_Release(&buffer);
    return result;
}

static PyObject *py_split_records(PyObject *module, PyObject *args) {
    return split_buffer(args, payload_list);
}

static PyObject *py_find_records(PyObject *module, PyObject *args) {
    return split_buffer(args, payload_bounds);
}

typedef struct {
    int64_t slot, file, offset, length;
} Place;

static const char *path_of(int64_t file, PyObject *paths) {
    if (file < 0 || file >= PyTuple_GET_SIZE(paths)) return NULL;
    PyObject *path = PyTuple_GET_ITEM(paths, file);
    return PyBytes_Check(path) ? PyBytes_AS_STRING(path) : NULL;
}

/* Prepare the read of a place, and note it in its slot. False if the place is out of range. */
static bool start_read(Read *read, Place place, PyObject *paths, Read **slots, Py_ssize_t count) {
    const char *path = path_of(place.file, paths);
    bool has_slot = place.slot >= 0 && place.slot < count && !slots[place.slot];
    if (!path || !has_slot || place.length < 0 || place.length > PY_SSIZE_T_MAX) {
        PyErr_SetString(PyExc_ValueError, "a place needs a path, a slot of its own and a length");
        return false;
    }
    *(slots[place.slot] = read) = (Read){place.file, place.offset, place.length, path};
    return true;
}

static PyObject *stamp_list(const Read *reads, Py_ssize_t count) {
    PyObject *stamps = PyList_New(0);
    for (const Read *read = reads; stamps && read < reads + count; read++) {
        if (read > reads && read->file == read[-1].file) continue;
        PyObject *stamp = Py_BuildValue("LLL", (long long)read->file, (long long)read->stamp.size,
                                        (long long)read->stamp.modified_ns);
        if (!stamp || PyList_Append(stamps, stamp) < 0) Py_CLEAR(stamps);
        Py_XDECREF(stamp);
    }
    return stamps;
}

static PyObject *py_read_records(PyObject *module, PyObject *args) {
    PyObject *paths, *result = NULL;
    const char *places;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O!y#", &PyTuple_Type, &paths, &places, &size)) return NULL;
    Py_ssize_t count = size / (Py_ssize_t)sizeof(Place);
    Read *reads = PyMem_Calloc((size_t)count, sizeof(Read));
    Read **slots = PyMem_Calloc((size_t)count, sizeof *slots);
    PyObject *records = reads && slots ? PyList_New(count) : PyErr_NoMemory();
    if (!records) goto done;

    PyObject_GC_UnTrack(records); /* or another thread could find it while it is being filled */
    for (Py_ssize_t i = 0; i < count; i++) {
        Place place;
        memcpy(&place, places + i * sizeof place, sizeof place);
        if (!start_read(&reads[i], place, paths, slots, count)) goto done;
    }
    /* They are made in the order in which they will be used and freed, and so lie in that order. */
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *record = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)slots[i]->length);
        if (!record) goto done;
        PyList_SET_ITEM(records, i, record);
        slots[i]->payload = (uint8_t *)PyBytes_AS_STRING(record);
    }
    PyThreadState *released = release_gil_if(true);
    bool sound = gather_records(reads, (size_t)count);
    restore_gil(released);
    PyObject_GC_Track(records);

    result = sound ? Py_BuildValue("ON", records, stamp_list(reads, count)) : Py_NewRef(Py_None);
done:
    Py_XDECREF(records);
    PyMem_Free(reads);
    PyMem_Free(slots);
    return result;
}

/* Give each read its path. Returns false if one has none. */
static bool find_paths(Read *reads, size_t count, PyObject *paths) {
    for (Read *read = reads; read < reads + count; read++)
        if (!(read->path = path_of(read->file, paths))) return false;
    return true;
}

static PyObject *read_rows(Rows rows, PyObject *paths) {
    Buffer found = {0};
    PyThreadState *released = release_gil_if(true);
    bool planned = plan_rows(rows, &found);
    Read *reads = (Read *)found.data;
    size_t count = found.size / sizeof(Read);
    /* A tuple and its bytes never change, so they can be read without the GIL. */
    bool sound = planned && find_paths(reads, count, paths) && gather_records(reads, count);
    restore_gil(released);
    PyObject *result = sound ? stamp_list(reads, (Py_ssize_t)count) : Py_NewRef(Py_None);
    free(reads);
    return result;
}

static PyObject *py_read_rows(PyObject *module, PyObject *args) {
    Py_buffer target;
    PyObject *paths;
    const char *extents, *numbers;
    Py_ssize_t extents_size, numbers_size;
    if (!PyArg_ParseTuple(args, "w*O!y#y#", &target, &PyTuple_Type, &paths, &extents,
                          &extents_size, &numbers, &numbers_size))
        return NULL;
    Rows rows = {extents, (size_t)extents_size / sizeof(Extent), numbers,
                 (size_t)numbers_size / sizeof(int64_t), target.buf, (size_t)target.len};
    PyObject *result = read_rows(rows, paths);
    PyBuffer_Release(&target);
    return result;
}

/* The array, if it is one of numbers with these dimensions and this type. */
static PyArrayObject *numbers_of(PyObject *object, int dimensions, int type) {
    PyArrayObject *array = (PyArrayObject *)object;
    bool suits = PyArray_Check(object) && PyArray_NDIM(array) == dimensions &&
                 PyArray_ISNUMBER(array) && PyArray_ISNOTSWAPPED(array);
    if (suits && PyArray_TYPE(array) != type)
        suits = PyArray_EquivTypenums(PyArray_TYPE(array), type);
    return suits ? array : NULL;
}

/* The memory of an array that has the shape of `tokens`, and can be filled a row at a time. */
static void *rows_like(PyArrayObject *tokens, PyObject *object, int type) {
    PyArrayObject *array = numbers_of(object, 2, type);
    bool suits = array && PyArray_ISCARRAY(array) && PyArray_SAMESHAPE(array, tokens);
    return suits ? PyArray_DATA(array) : NULL;
}

static PyObject *py_fill_rows(PyObject *module, PyObject *args) {
    PyArrayObject *tokens;
    PyObject *added, *numbers, *documents;
    Py_ssize_t skip;
    if (!PyArg_ParseTuple(args, "O!OOO!n", &PyArray_Type, &tokens, &added, &numbers, &PyTuple_Type,
                          &documents, &skip))
        return NULL;
    int type = PyArray_TYPE(tokens);
    Packer packer = {rows_like(tokens, (PyObject *)tokens, type)};
    if (PyTuple_Check(added) && PyTuple_GET_SIZE(added) == 2) {
        packer.ids = rows_like(tokens, PyTuple_GET_ITEM(added, 0), NPY_INT32);
        packer.positions = rows_like(tokens, PyTuple_GET_ITEM(added, 1), NPY_INT32);
    }
    PyArrayObject *places = numbers_of(numbers, 1, NPY_INT64);
    if (!packer.tokens || (added != Py_None && !(packer.ids && packer.positions)) || !places ||
        !PyArray_ISCARRAY_RO(places) || PyArray_DIM(tokens, 1) > INT32_MAX || skip < 0)
        return PyErr_Format(PyExc_ValueError, "the rows cannot be filled in place");
    packer.row_count = (size_t)PyArray_DIM(tokens, 0);
    packer.length = (size_t)PyArray_DIM(tokens, 1);
    packer.item_size = (size_t)PyArray_ITEMSIZE(tokens);
    packer.place = PyArray_DATA(places), packer.end = packer.place + PyArray_DIM(places, 0);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(documents); i++, skip = 0) {
        PyArrayObject *document = numbers_of(PyTuple_GET_ITEM(documents, i), 1, type);
        if (!document) return PyErr_Format(PyExc_ValueError, "a document is not like the rows");
        npy_intp size = PyArray_DIM(document, 0) - skip, stride = PyArray_STRIDE(document, 0);
        if (size > 0) pack_document(&packer, PyArray_GETPTR1(document, skip), (size_t)size, stride);
    }
    if (packer.place == packer.end) Py_RETURN_NONE;
    return PyErr_Format(PyExc_ValueError, "a row is out of range, or the documents are too short");
}

static PyObject *py_stack_into(PyObject *module, PyObject *args) {
    PyArrayObject *batch;
    PyObject *rows;
    if (!PyArg_ParseTuple(args, "O!O!", &PyArray_Type, &batch, &PyTuple_Type, &rows)) return NULL;
    int type = PyArray_TYPE(batch), rank = PyArray_NDIM(batch) - 1;
    Py_ssize_t count = PyTuple_GET_SIZE(rows);
    if (rank < 0 || !numbers_of((PyObject *)batch, rank + 1, type) || !PyArray_ISCARRAY(batch) ||
        !PyArray_SIZE(batch) || PyArray_DIM(batch, 0) != count)
        Py_RETURN_FALSE;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyArrayObject *row = numbers_of(PyTuple_GET_ITEM(rows, i), rank, type);
        if (!row || !PyArray_CheckExact(row) || !PyArray_IS_C_CONTIGUOUS(row) ||
            !PyArray_CompareLists(PyArray_DIMS(row), PyArray_DIMS(batch) + 1, rank))
            Py_RETURN_FALSE;
    }
    char *target = PyArray_DATA(batch);
    size_t row_bytes = (size_t)(PyArray_NBYTES(batch) / count);
    PyThreadState *released = release_gil_if(PyArray_NBYTES(batch) >= LONG_JOB_BYTES);
    for (Py_ssize_t i = 0; i < count; i++, target += row_bytes)
        memmove(target, PyArray_DATA((PyArrayObject *)PyTuple_GET_ITEM(rows, i)), row_bytes);
    restore_gil(released);
    Py_RETURN_TRUE;
}

/* A new array that owns its memory. */
static PyObject *number_array(Buffer buffer, int type, size_t item_size) {
    npy_intp count = (npy_intp)(buffer.size / item_size);
    PyObject *array = PyArray_SimpleNew(1, &count, type);
    if (array && count) memcpy(PyArray_DATA((PyArrayObject *)array), buffer.data, buffer.size);
    return array;
}

static PyObject *integer_array(Buffer buffer) {
    return number_array(buffer, NPY_INT64, sizeof(int64_t));
}

static PyObject *string_array(Buffer buffer) {
    npy_intp count = (npy_intp)(buffer.size / sizeof(Span));
    PyObject *array = PyArray_SimpleNew(1, &count, NPY_OBJECT); /* its items start as NULL */
    for (npy_intp i = 0; array && i < count; i++) {
        PyObject **items = PyArray_DATA((PyArrayObject *)array);
        if (!(items[i] = bytes_of(((const Span *)buffer.data)[i]))) Py_CLEAR(array);
    }
    return array;
}

/* The usual need is one number a record, so those are parsed straight into their array. Gives that
 * array, or None for strings. */
static PyObject *lend_array(Column *column, size_t record_count) {
    if (column->kind == BYTES) Py_RETURN_NONE;
    npy_intp count = (npy_intp)record_count;
    PyObject *array = PyArray_SimpleNew(1, &count, column->kind == INT64 ? NPY_INT64 : NPY_FLOAT32);
    PyArrayObject *lent = (PyArrayObject *)array;
    if (lent) column->values = (Buffer){PyArray_DATA(lent), 0, (size_t)PyArray_NBYTES(lent), true};
    return array;
}

static PyObject *value_array(const Column *column, PyObject *lent) {
    if (column->kind == BYTES) return string_array(column->values);
    if (column->values.is_borrowed && column->values.size == column->values.capacity)
        return Py_NewRef(lent);
    if (column->kind == INT64) return integer_array(column->values);
    return number_array(column->values, NPY_FLOAT32, sizeof(float));
}

/* One number stands for all the counts if they are equal, as they usually are. */
static PyObject *counts_or_count(const Column *column) {
    if (column->ones) return PyLong_FromLong(1);
    Buffer buffer = column->counts;
    const int64_t *counts = (const int64_t *)buffer.data;
    /* Each equals the next if the array equals itself, shifted by one. */
    bool equal = buffer.size && !memcmp(counts, counts + 1, buffer.size - sizeof *counts);
    return equal ? PyLong_FromLongLong(counts[0]) : integer_array(buffer);
}

static PyObject *column_tuple(const Column *column, PyObject *lent, uint32_t section) {
    PyObject *values = value_array(column, lent);
    if (!values) return NULL;
    if (section == CONTEXT) return Py_BuildValue("NN", values, counts_or_count(column));
    return Py_BuildValue("NNN", values, integer_array(column->counts),
                         integer_array(column->lengths));
}

/* Returns false, with an exception set, unless `feature` is a name and a kind. */
static bool start_column(Column *column, PyObject *feature) {
    PyObject *name;
    if (!PyArg_Parse(feature, "(SI)", &name, &column->kind)) return false;
    column->name = span_of(name);
    bool is_kind = column->kind == BYTES || column->kind == FLOAT || column->kind == INT64;
    if (is_kind && PyTuple_CheckExact(feature)) return true;
    PyErr_SetString(PyExc_ValueError, "a feature must be a tuple of a name and a kind");
    return false;
}

/* Add the records of one part, which is bytes or else a block and bounds in it, to `spans`.
 * Returns false, with an exception set, if it is neither or memory runs out. */
static bool add_spans(PyObject *part, Buffer *spans) {
    const char *block, *bounds = NULL;
    Py_ssize_t size, bounds_size;
    int64_t pair[2] = {0, 0};
    if (PyBytes_Check(part)) {
        block = PyBytes_AS_STRING(part);
        pair[1] = size = PyBytes_GET_SIZE(part);
        bounds_size = sizeof pair;
    } else if (!PyTuple_CheckExact(part)) {
        return PyErr_Format(PyExc_TypeError, "a record must be bytes");
    } else if (!PyArg_ParseTuple(part, "y#y#", &block, &size, &bounds, &bounds_size)) {
        return false;
    }
    size_t count = (size_t)bounds_size / sizeof pair;
    if (!reserve(spans, count * sizeof(Span))) return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++, spans->size += sizeof(Span)) {
        if (bounds) memcpy(pair, bounds + i * sizeof pair, sizeof pair);
        if (pair[0] < 0 || pair[0] > pair[1] || pair[1] > size)
            return PyErr_Format(PyExc_ValueError, "a record must lie within its block");
        const uint8_t *start = (const uint8_t *)block;
        *(Span *)(spans->data + spans->size) = (Span){start + pair[0], start + pair[1]};
    }
    return true;
}

/* The arguments are tuples, so nothing can free their parts while the GIL is away. */
static PyObject *parse(PyObject *records, PyObject *features, uint32_t section) {
    Py_ssize_t column_count = PyTuple_GET_SIZE(features);
    PyObject *result = NULL;
    Buffer found = {0};
    Column *columns = PyMem_Calloc((size_t)column_count, sizeof(Column));
    PyObject **lent = PyMem_Calloc((size_t)column_count, sizeof *lent);
    if (!columns || !lent) {
        PyErr_NoMemory();
        goto done;
    }
    for (Py_ssize_t i = 0; i < column_count; i++)
        if (!start_column(&columns[i], PyTuple_GET_ITEM(features, i))) goto done;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(records); i++)
        if (!add_spans(PyTuple_GET_ITEM(records, i), &found)) goto done;
    const Span *spans = (const Span *)found.data;
    size_t record_count = found.size / sizeof(Span), size = 0;
    for (size_t i = 0; i < record_count; i++) size += span_size(spans[i]);
    for (Py_ssize_t i = 0; i < column_count; i++)
        if (!(lent[i] = lend_array(&columns[i], record_count))) goto done;

    PyThreadState *released =
        release_gil_if(record_count >= LONG_JOB_RECORDS || size >= LONG_JOB_BYTES);
    bool sound = parse_examples(spans, record_count, section, columns, (size_t)column_count);
    restore_gil(released);

    result = sound ? PyList_New(column_count) : Py_NewRef(Py_None);
    for (Py_ssize_t i = 0; sound && result && i < column_count; i++) {
        PyObject *item = column_tuple(&columns[i], lent[i], section);
        if (item) PyList_SET_ITEM(result, i, item);
        else Py_CLEAR(result);
    }
done:
    for (Py_ssize_t i = 0; columns && i < column_count; i++) free_column(&columns[i]);
    for (Py_ssize_t i = 0; lent && i < column_count; i++) Py_XDECREF(lent[i]);
    PyMem_Free(columns);
    PyMem_Free(lent);
    free(found.data);
    return result;
}

static PyObject *parse_section(PyObject *args, uint32_t section) {
    PyObject *records, *features;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &records, &PyTuple_Type, &features))
        return NULL;
    return parse(records, features, section);
}

static PyObject *py_parse_context(PyObject *module, PyObject *args) {
    return parse_section(args, CONTEXT);
}

static PyObject *py_parse_sequences(PyObject *module, PyObject *args) {
    return parse_section(args, SEQUENCES);
}

static PyObject *py_ends_in_new_row(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyList_Check(args[0]) || !PyList_GET_SIZE(args[0]) ||
        !PyFrozenSet_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "it needs a list with items, and a frozenset");
    PyObject *row = PyList_GET_ITEM(args[0], PyList_GET_SIZE(args[0]) - 1), *value;
    if (!PyDict_CheckExact(row) || Py_REFCNT(row) != 1) Py_RETURN_FALSE;
    int is_plain = 1;
    Py_INCREF(row); /* since a metaclass's __hash__ could take it from the list */
    PyTypeObject *checked[2] = {NULL, NULL}; /* the last two, since most rows have no more */
    for (Py_ssize_t at = 0; is_plain == 1 && PyDict_Next(row, &at, NULL, &value);) {
        if (Py_TYPE(value) == checked[0] || Py_TYPE(value) == checked[1]) continue;
        checked[1] = checked[0], checked[0] = Py_TYPE(value);
        is_plain = PySet_Contains(args[1], (PyObject *)checked[0]);
    }
    Py_DECREF(row);
    return is_plain < 0 ? NULL : PyBool_FromLong(is_plain);
}

enum { MOST_FIELDS = 256 }; /* a wider row is sized by a sample */

static Py_ssize_t flat_size(PyObject *value) {
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value)) return 8;
    if (PyUnicode_CheckExact(value)) return PyUnicode_GET_LENGTH(value);
    if (PyBytes_CheckExact(value)) return PyBytes_GET_SIZE(value);
    if (Py_IS_TYPE(value, &PyInt64ArrType_Type)) return 8; /* as a label usually is */
    PyArrayObject *array = (PyArrayObject *)value;
    bool is_numbers = PyArray_CheckExact(value) && !PyDataType_REFCHK(PyArray_DESCR(array));
    return is_numbers ? PyArray_NBYTES(array) : -1;
}

/* False if the value has no flat size, or the total would overflow. */
static bool add_size(Py_ssize_t *total, PyObject *value) {
    Py_ssize_t size = flat_size(value);
    return size >= 0 && !__builtin_add_overflow(*total, size, total);
}

static PyObject *py_flat_row_size(PyObject *module, PyObject *row) {
    bool is_tuple = PyTuple_CheckExact(row);
    bool is_flat = (is_tuple || PyDict_CheckExact(row)) && PyObject_Size(row) <= MOST_FIELDS;
    Py_ssize_t total = 0, at = 0;
    if (is_tuple) {
        while (is_flat && at < PyTuple_GET_SIZE(row))
            is_flat = add_size(&total, PyTuple_GET_ITEM(row, at++));
    } else if (is_flat) {
        PyObject *value;
        Py_BEGIN_CRITICAL_SECTION(row);
        while (is_flat && PyDict_Next(row, &at, NULL, &value)) is_flat = add_size(&total, value);
        Py_END_CRITICAL_SECTION();
    }
    return PyLong_FromSsize_t(is_flat ? total : 0);
}

static PyObject *py_expand_seed(PyObject *module, PyObject *number) {
    uint64_t seed = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred()) return NULL;
    PyObject *words = PyArray_SimpleNew(1, (npy_intp[]){SEED_WORDS}, NPY_UINT64);
    if (words) expand_seed(seed, PyArray_DATA((PyArrayObject *)words));
    return words;
}

static int start_module(PyObject *module) {
    return PyArray_ImportNumPyAPI() < 0 ? -1 : add_source_digest(module);
}

static PyMethodDef functions[] = {
    {"crc32c", py_crc32c, METH_VARARGS, NULL},
    {"split_records", py_split_records, METH_VARARGS, NULL},
    {"find_records", py_find_records, METH_VARARGS, NULL},
    {"read_records", py_read_records, METH_VARARGS, NULL},
    {"read_rows", py_read_rows, METH_VARARGS, NULL},
    {"fill_rows", py_fill_rows, METH_VARARGS, NULL},
    {"stack_into", py_stack_into, METH_VARARGS, NULL},
    {"parse_context", py_parse_context, METH_VARARGS, NULL},
    {"parse_sequences", py_parse_sequences, METH_VARARGS, NULL},
    {"ends_in_new_row", (PyCFunction)(void (*)(void))py_ends_in_new_row, METH_FASTCALL, NULL},
    {"flat_row_size", py_flat_row_size, METH_O, NULL},
    {"expand_seed", py_expand_seed, METH_O, NULL},
    {NULL},
};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, start_module}, GIL_NOT_USED{0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_records",
                                 .m_methods = functions, .m_slots = slots};

PyMODINIT_FUNC PyInit__records(void) { return PyModuleDef_Init(&definition); }
