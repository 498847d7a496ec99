/* `LineQueue` stands in for the bounded deque of a history, and packs its lines into blocks. */

#include "accelerator.h"

#define SMALLEST_BLOCK 256
#define LARGEST_BLOCK 16384

typedef struct Block {
    struct Block *next;
    PyObject *resource; /* All of a block's lines have the same, and ours is None. */
    Py_ssize_t lines;
    size_t size, capacity;
    char data[];
} Block;

/* The oldest block may still hold lines that have been pushed out. */
typedef struct {
    PyObject_HEAD
    Block *oldest, *newest;
    Py_ssize_t lines, most;
} LineQueue;

static Block *take_oldest(LineQueue *queue) {
    Block *block = queue->oldest;
    queue->oldest = block->next;
    queue->lines -= block->lines;
    if (!block->next) queue->newest = NULL;
    Py_DECREF(block->resource);
    return block;
}

static Block *add_block(LineQueue *queue, size_t needed, PyObject *resource) {
    Block *block = NULL;
    while (queue->oldest && queue->lines - queue->oldest->lines >= queue->most)
        free(block), block = take_oldest(queue);
    size_t wanted = queue->newest ? Py_MIN(2 * queue->newest->size, LARGEST_BLOCK) : 0;
    size_t capacity = Py_MAX(Py_MAX(wanted, SMALLEST_BLOCK), needed);
    /* Blocks that keep moving would fragment the heap in which the job has its tensors. */
    if (!block || block->capacity != capacity)
        free(block), block = malloc(sizeof *block + capacity);
    if (!block) return PyErr_NoMemory(), NULL;
    *block = (Block){.resource = Py_NewRef(resource), .capacity = capacity};
    *(queue->newest ? &queue->newest->next : &queue->oldest) = block;
    return queue->newest = block;
}

/* The line's one newline must be its last byte. */
bool remember_line(PyObject *self, const char *line, size_t size, PyObject *resource) {
    LineQueue *queue = (LineQueue *)self;
    Block *block = queue->newest;
    if (!block || size > block->capacity - block->size || block->resource != resource)
        block = add_block(queue, size, resource);
    if (!block) return false;
    memcpy(block->data + block->size, line, size);
    block->size += size;
    block->lines++, queue->lines++;
    return true;
}

static PyObject *queue_append(PyObject *self, PyObject *entry) {
    PyObject *line = entry, *resource = Py_None;
    char *bytes;
    Py_ssize_t size;
    if ((PyTuple_Check(entry) && !PyArg_ParseTuple(entry, "OO", &line, &resource)) ||
        PyBytes_AsStringAndSize(line, &bytes, &size) < 0)
        return NULL;
    if (!size || memchr(bytes, '\n', (size_t)size) != bytes + size - 1)
        return PyErr_Format(PyExc_ValueError, "an entry must be one whole line");
    return remember_line(self, bytes, (size_t)size, resource) ? Py_NewRef(Py_None) : NULL;
}

Py_ssize_t queue_length(PyObject *self) {
    return Py_MIN(((LineQueue *)self)->lines, ((LineQueue *)self)->most);
}

/* This iterates over a copy, in which each entry is a line and its resource. */
static PyObject *queue_iterate(PyObject *self) {
    int was_collecting = PyGC_Disable(); /* A finalizer might record a span meanwhile. */
    Py_ssize_t index = queue_length(self) - ((LineQueue *)self)->lines;
    PyObject *entries = PyTuple_New(queue_length(self));
    for (Block *block = ((LineQueue *)self)->oldest; entries && block; block = block->next) {
        char *line = block->data, *end = line + block->size, *next;
        for (; entries && line < end; line = next, index++) {
            next = (char *)memchr(line, '\n', (size_t)(end - line)) + 1;
            if (index < 0) continue;
            PyObject *entry = Py_BuildValue("y#O", line, next - line, block->resource);
            if (entry) PyTuple_SET_ITEM(entries, index, entry);
            else Py_CLEAR(entries);
        }
    }
    if (was_collecting) PyGC_Enable();
    PyObject *iterator = entries ? PyObject_GetIter(entries) : NULL;
    Py_XDECREF(entries);
    return iterator;
}

static PyObject *queue_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"maxlen", NULL};
    Py_ssize_t most;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "n", names, &most)) return NULL;
    LineQueue *queue = (LineQueue *)type->tp_alloc(type, 0);
    if (queue) queue->most = Py_MAX(most, 0);
    return (PyObject *)queue;
}

static void queue_dealloc(PyObject *self) {
    while (((LineQueue *)self)->oldest) free(take_oldest((LineQueue *)self));
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"append", queue_append, METH_O, "Takes a line, or a line and its resource."},
    {0},
};

PyTypeObject LineQueueType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "otelbridge.native._accelerator.LineQueue",
    .tp_doc = "LineQueue(maxlen) has the `append`, length and iteration of a deque.",
    .tp_basicsize = sizeof(LineQueue),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = queue_new,
    .tp_dealloc = queue_dealloc,
    .tp_iter = queue_iterate,
    .tp_as_sequence = &(PySequenceMethods){.sq_length = queue_length},
    .tp_methods = methods,
};
