/* The Python core's spans as C sees them. `spans.c` follows core/spans.py and core/traces.py. */

#pragma once

#include "accelerator.h"

/* Each struct has the offsets of one class's slots. */
typedef struct {
    Py_ssize_t span_id, trace, below, context, history, is_exported, is_open, line, name, started;
    Py_ssize_t attributes, copies, edited, is_stale, owner, token; /* ActiveSpan adds these. */
} SpanSlots;

typedef struct {
    Py_ssize_t history, key, shift, tid;
} TrackSlots;

extern SpanSlots SPAN;
extern TrackSlots TRACK;
extern PyObject *OpenSpan, *ActiveSpan, *SPAN_KEY;

/* A step succeeds, or fails with an exception, or leaves the whole call to the Python core. */
typedef enum { FAILED = -1, UNCOMMON, DONE } Outcome;

void bind_spans(void);
void init_span(PyObject *span, PyObject *track, PyObject *name, PyObject *context);
PyObject *new_span(PyObject *type, PyObject *track, PyObject *name, PyObject *context);
PyObject *topmost_open(PyObject *span);
PyObject *current_span(PyObject *context);
bool is_ready(PyObject *track, PyObject *name);
bool is_parent(PyObject *parent);
bool limits_allow(PyObject *attributes);
bool put_attributes(Buffer *line, PyObject *attributes);
Outcome prepare(PyObject *span, PyObject *track, PyObject *context, PyObject *top,
                const Buffer *attributes);
Outcome prepare_under(PyObject *span, PyObject *track, PyObject *trace, PyObject *parent_id,
                      PyObject *id, const Buffer *attributes);
void put_exemplar(Buffer *line, PyObject *span);
PyObject *own_parent(PyObject *context, PyObject *top);
PyObject *current_own_span(void);
Outcome begin(PyObject *span);
Outcome end(PyObject *span, int64_t stopped);
Outcome write_ended(PyObject *span, int64_t duration);
