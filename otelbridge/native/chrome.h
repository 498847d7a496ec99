#pragma once

#include "lines.h"

#define PLACES 65536 /* This is more than `REACH` in formats/chrome/arrows.py. */

/* Places are numbered from one. `previous` is the number of the last one in the same bucket. */
typedef struct {
    uint64_t span_id, trace_low, start, end, previous;
    int64_t pid, tid;
} Place;

typedef struct {
    PyObject_HEAD
    Place *ring;
    uint64_t *buckets, count;
} Places;

void remember_place(Places *places, Place place);
