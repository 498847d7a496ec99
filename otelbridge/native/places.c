/* Where the latest plain spans of a Chrome trace were drawn, for arrows that come later. */

#include "chrome.h"

static PyObject *places_new(PyTypeObject *type, PyObject *Py_UNUSED(args),
                            PyObject *Py_UNUSED(keywords)) {
    Places *places = (Places *)type->tp_alloc(type, 0);
    if (!places) return NULL;
    /* Pages from calloc cost nothing until they are used. */
    places->ring = calloc(PLACES, sizeof *places->ring);
    places->buckets = calloc(PLACES, sizeof *places->buckets);
    if (places->ring && places->buckets) return (PyObject *)places;
    Py_DECREF(places);
    return PyErr_NoMemory();
}

static void places_dealloc(PyObject *self) {
    free(((Places *)self)->ring);
    free(((Places *)self)->buckets);
    Py_TYPE(self)->tp_free(self);
}

void remember_place(Places *places, Place place) {
    uint64_t *bucket = &places->buckets[place.span_id % PLACES];
    place.previous = *bucket;
    *bucket = ++places->count;
    places->ring[places->count % PLACES] = place;
}

static PyObject *places_find(PyObject *self, PyObject *args) {
    Places *places = (Places *)self;
    unsigned long long trace_low, span_id;
    if (!PyArg_ParseTuple(args, "KK", &trace_low, &span_id)) return NULL;
    uint64_t number = places->buckets[span_id % PLACES];
    while (number && places->count - number < PLACES) {
        Place *place = &places->ring[number % PLACES];
        if (place->span_id == span_id && place->trace_low == trace_low)
            return Py_BuildValue("LLKK", (long long)place->pid, (long long)place->tid,
                                 (unsigned long long)place->start, (unsigned long long)place->end);
        number = place->previous;
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"find", places_find, METH_VARARGS, "find(trace_id, span_id) gives (pid, tid, start, end)."},
    {0},
};

PyTypeObject PlacesType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "otelbridge.native._accelerator.Places",
    .tp_basicsize = sizeof(Places),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = places_new,
    .tp_dealloc = places_dealloc,
    .tp_methods = methods,
};
