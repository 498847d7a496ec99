/* The methods of `Track` and `ActiveSpan`. This follows core/track.py and core/active_span.py. */

#include "spans.h"

static struct {
    PyObject *start, *end, *event, *span, *enter, *exit, *begin, *init, *make_current;
} original;
static PyObject *Track, *Context, *context_variable, *stacks, *running_loop;
static PyObject *asyncio_events, *no_arguments, *unset_context;

#define RESULT(outcome, value, method) \
    ((outcome) == DONE     ? Py_NewRef(value) \
     : (outcome) == FAILED ? NULL \
                           : call_original(original.method, self, args, count, keywords))

static PyObject *get(PyObject *variable) {
    PyObject *value = NULL;
    PyContextVar_Get(variable, NULL, &value); /* Both variables have a default. */
    return value;
}

/* Before Python 3.12, a finalizer that sets a variable in the middle of this can crash it. */
static PyObject *set_variable(PyObject *variable, PyObject *value) {
    int was_collecting = PyGC_Disable();
    PyObject *token = PyContextVar_Set(variable, value);
    if (was_collecting) PyGC_Enable();
    return token;
}

/* Returns a new reference to the current span or to None. NULL leaves the matter to Python. */
PyObject *current_own_span(void) {
    PyObject *context = original.start ? get(context_variable) : NULL;
    PyObject *span = context ? Py_XNewRef(own_parent(context, NULL)) : NULL;
    Py_XDECREF(context);
    return span;
}

/* Returns a new reference to this thread's tops of stacks, or NULL if it has none yet. */
static PyObject *own_tops(void) {
    PyObject *cell = get(stacks), *tops = NULL;
    if (cell && PyLong_AsUnsignedLong(PyTuple_GET_ITEM(cell, 0)) == PyThread_get_thread_ident())
        tops = Py_NewRef(PyTuple_GET_ITEM(cell, 1));
    Py_XDECREF(cell);
    return tops;
}

/* Returns a new reference, or NULL if the stack is empty. */
static PyObject *top_of(PyObject *tops, PyObject *track) {
    if (!tops || !PyDict_GET_SIZE(tops) || !SLOT(track, TRACK.key)) return NULL;
    return Py_XNewRef(topmost_open(PyDict_GetItemWithError(tops, SLOT(track, TRACK.key))));
}

static bool in_task(void) {
    if (!running_loop) {
        PyObject *events = PyDict_GetItem(PyImport_GetModuleDict(), asyncio_events);
        /* The module gets this name last, when it has been imported whole. */
        if (events) running_loop = PyObject_GetAttrString(events, "_c__get_running_loop");
        if (!running_loop) return events && (PyErr_Clear(), true);
    }
    PyObject *loop =
        IS(CFunction, running_loop) && PyCFunction_GET_FLAGS(running_loop) == METH_NOARGS
            ? PyCFunction_GET_FUNCTION(running_loop)(PyCFunction_GET_SELF(running_loop), NULL)
            : PyObject_CallNoArgs(running_loop);
    if (!loop) PyErr_Clear();
    Py_XDECREF(loop);
    return loop != Py_None;
}

/* Gives this task stacks of its own, and returns their tops. */
static PyObject *copy_tops(PyObject *tops) {
    PyObject *copy = PyDict_New(), *key, *top;
    Py_ssize_t position = 0;
    while (copy && PyDict_Next(tops, &position, &key, &top))
        if (topmost_open(top) && PyDict_SetItem(copy, key, top) < 0) Py_CLEAR(copy);
    PyObject *cell = copy ? Py_BuildValue("kO", PyThread_get_thread_ident(), copy) : NULL;
    PyObject *token = cell ? set_variable(stacks, cell) : NULL;
    if (!token) Py_CLEAR(copy);
    Py_XDECREF(cell);
    Py_XDECREF(token);
    return copy;
}

static METHOD(track_start) {
    PyObject *key = SLOT(self, TRACK.key);
    PyObject *tops = count == 1 && !keywords && key && is_ready(self, args[0]) ? own_tops() : NULL;
    if (!tops) return call_original(original.start, self, args, count, keywords);
    bool is_shared = in_task();
    if (is_shared) Py_SETREF(tops, copy_tops(tops));
    PyObject *last = tops ? PyDict_GetItemWithError(tops, key) : NULL;
    if (tops && !last && !is_shared) { /* A new stack is the time to clear out old ones. */
        Py_DECREF(tops);
        return call_original(original.start, self, args, count, keywords);
    }
    PyObject *context = tops ? get(context_variable) : NULL;
    Outcome outcome = FAILED;
    if (context) {
        PyObject *top = Py_XNewRef(topmost_open(last)), *span;
        /* The last span has usually ended, and if nothing else refers to it, it can be this one. */
        bool is_reused = last && last != top && Py_REFCNT(last) == 1 &&
                         Py_IS_TYPE(last, (PyTypeObject *)OpenSpan);
        if (is_reused) init_span(span = Py_NewRef(last), self, args[0], context);
        else span = new_span(OpenSpan, self, args[0], context);
        if (span && top) set_slot(span, SPAN.below, top);
        if (span) outcome = prepare(span, self, context, top, NULL);
        if (outcome == DONE)
            outcome =
                Py_REFCNT(span) == 1 && PyDict_SetItem(tops, key, span) < 0 ? FAILED : begin(span);
        Py_XDECREF(top);
        Py_XDECREF(span);
    }
    Py_XDECREF(tops);
    Py_XDECREF(context);
    return RESULT(outcome, Py_None, start);
}

static METHOD(track_end) {
    int64_t stopped = ticks();
    PyObject *tops = count == 1 && !keywords && IS(Unicode, args[0]) ? own_tops() : NULL;
    PyObject *top = top_of(tops, self), *name = top ? SLOT(top, SPAN.name) : NULL;
    Outcome outcome = UNCOMMON;
    if (name && (name == args[0] || (IS(Unicode, name) && !PyUnicode_Compare(name, args[0]))))
        outcome = end(top, stopped);
    if (outcome == DONE) { /* It stays on its stack, where it must keep nothing else alive. */
        set_slot(top, SPAN.history, Py_None);
        set_slot(top, SPAN.context, Py_None);
    }
    Py_XDECREF(tops);
    Py_XDECREF(top);
    return RESULT(outcome, Py_None, end);
}

/* Prepares a span that goes on no stack. */
static Outcome prepare_here(PyObject *span, PyObject *track, PyObject *context,
                            const Buffer *attributes) {
    PyObject *tops = own_tops(), *top = top_of(tops, track);
    Outcome outcome = prepare(span, track, context, top, attributes);
    Py_XDECREF(tops);
    Py_XDECREF(top);
    return outcome;
}

static METHOD(track_event) {
    if (count != 1 || keywords || !is_ready(self, args[0]))
        return call_original(original.event, self, args, count, keywords);
    PyObject *context = get(context_variable);
    PyObject *span = context ? new_span(OpenSpan, self, args[0], Py_None) : NULL;
    Outcome outcome = span ? prepare_here(span, self, context, NULL) : FAILED;
    if (outcome == DONE) outcome = write_ended(span, 0);
    Py_XDECREF(context);
    Py_XDECREF(span);
    return RESULT(outcome, Py_None, event);
}

static void init_active_span(PyObject *span, PyObject *track, PyObject *attributes) {
    set_slot(span, SPAN.span_id, Py_None);
    set_slot(span, SPAN.owner, track);
    set_slot(span, SPAN.attributes, attributes);
    set_slot(span, SPAN.token, Py_None);
    set_slot(span, SPAN.edited, Py_None);
    set_slot(span, SPAN.copies, Py_None);
    set_slot(span, SPAN.is_stale, Py_False);
}

static METHOD(span_init) {
    bool is_common = count == 3 && !keywords && IS_A(Track, args[0]) &&
                     is_ready(args[0], args[1]) && IS(Dict, args[2]);
    PyObject *key, *value;
    for (Py_ssize_t position = 0; is_common && PyDict_Next(args[2], &position, &key, &value);)
        is_common = IS(Unicode, key) && is_scalar(key) && is_scalar(value);
    if (!is_common) return call_original(original.init, self, args, count, keywords);
    PyObject *attributes = PyDict_Copy(args[2]);
    if (!attributes) return NULL;
    init_span(self, args[0], args[1], Py_None);
    init_active_span(self, args[0], attributes);
    Py_DECREF(attributes);
    Py_RETURN_NONE;
}

static METHOD(track_span) {
    Py_ssize_t size = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    bool is_common = count == 1 && is_ready(self, args[0]);
    for (Py_ssize_t i = 0; is_common && i < size; i++)
        is_common = is_scalar(PyTuple_GET_ITEM(keywords, i)) && is_scalar(args[1 + i]);
    if (!is_common) return call_original(original.span, self, args, count, keywords);

    PyObject *attributes = PyDict_New();
    for (Py_ssize_t i = 0; attributes && i < size; i++)
        if (PyDict_SetItem(attributes, PyTuple_GET_ITEM(keywords, i), args[1 + i]) < 0)
            Py_CLEAR(attributes);
    PyObject *span = attributes ? new_span(ActiveSpan, self, args[0], Py_None) : NULL;
    if (span) init_active_span(span, self, attributes);
    Py_XDECREF(attributes);
    return span;
}

static Outcome make_current(PyObject *span, PyObject *context) {
    /* The Python method says why the variable must never go back to being unset. */
    if (context == unset_context) {
        PyObject *empty = PyObject_CallNoArgs(Context);
        PyObject *token = empty ? set_variable(context_variable, empty) : NULL;
        Py_XDECREF(empty);
        if (!token) return FAILED;
        Py_DECREF(token);
    }
    PyObject *inner = PyDict_Type.tp_new((PyTypeObject *)Context, no_arguments, NULL);
    PyObject *token = NULL;
    if (inner &&
        (PyDict_GET_SIZE(context) == (current_span(context) != NULL) ||
         PyDict_Update(inner, context) == 0) &&
        PyDict_SetItem(inner, SPAN_KEY, span) == 0)
        token = set_variable(context_variable, inner);
    Py_XDECREF(inner);
    if (!token) return FAILED;
    set_slot(span, SPAN.context, context);
    Py_XSETREF(SLOT(span, SPAN.token), token);
    return DONE;
}

static METHOD(span_make_current) {
    bool is_common = count == 1 && !keywords && PyDict_Check(args[0]);
    Outcome outcome = is_common ? make_current(self, args[0]) : UNCOMMON;
    return RESULT(outcome, Py_None, make_current);
}

/* False unless C can begin this span. The caller frees `encoded` in either case. */
static bool encode_attributes(PyObject *span, Buffer *encoded) {
    PyObject *track = SLOT(span, SPAN.owner), *attributes = SLOT(span, SPAN.attributes);
    buffer_init(encoded);
    return IS_A(Track, track) && is_ready(track, SLOT(span, SPAN.name)) && IS(Dict, attributes) &&
           limits_allow(attributes) && put_attributes(encoded, attributes) && !encoded->failed;
}

static METHOD(span_begin) {
    Buffer encoded;
    Outcome outcome = UNCOMMON;
    PyObject *id = count == 2 && args[1] != Py_None ? args[1] : NULL;
    if (encode_attributes(self, &encoded) && (count == 1 || count == 2) && !keywords &&
        is_parent(args[0]) && (!id || IS(Long, id)))
        outcome = prepare_under(self, SLOT(self, SPAN.owner), SLOT(args[0], SPAN.trace),
                                SLOT(args[0], SPAN.span_id), id, &encoded);
    buffer_free(&encoded);
    if (outcome == DONE) outcome = begin(self);
    return RESULT(outcome, Py_None, begin);
}

static METHOD(span_enter) {
    PyObject *track = SLOT(self, SPAN.owner);
    Buffer encoded;
    if (!encode_attributes(self, &encoded) || count || keywords ||
        SLOT(self, SPAN.span_id) != Py_None) {
        buffer_free(&encoded);
        return call_original(original.enter, self, args, count, keywords);
    }
    /* The span is taken from here on, so that another thread takes a copy. */
    set_slot(self, SPAN.span_id, Py_False);
    PyObject *context = get(context_variable);
    Outcome outcome = !context                ? FAILED
                      : PyDict_Check(context) ? prepare_here(self, track, context, &encoded)
                                              : UNCOMMON;
    if (outcome != DONE) set_slot(self, SPAN.span_id, Py_None);
    if (outcome == DONE) outcome = begin(self);
    if (outcome == DONE) outcome = make_current(self, context);
    buffer_free(&encoded);
    Py_XDECREF(context);
    return RESULT(outcome, self, enter);
}

/* False if the context needs the care of the Python core, and then nothing has changed. */
static bool restore_context(PyObject *span) {
    PyObject *context = get(context_variable), *token = SLOT(span, SPAN.token);
    PyObject *outer = current_span(SLOT(span, SPAN.context));
    bool is_common = token && PyContextToken_CheckExact(token) && current_span(context) == span &&
                     !(IS_A(ActiveSpan, outer) && SLOT(outer, SPAN.is_stale) != Py_False);
    if (is_common) {
        SLOT(span, SPAN.token) = Py_NewRef(Py_None);
        int was_collecting = PyGC_Disable(), failed = PyContextVar_Reset(context_variable, token);
        if (was_collecting) PyGC_Enable();
        if (!failed) {
            set_slot(span, SPAN.context, Py_None);
        } else {
            PyErr_Clear();
            set_slot(span, SPAN.token, token);
            is_common = false;
        }
        Py_DECREF(token);
    }
    Py_XDECREF(context);
    return is_common;
}

static METHOD(span_exit) {
    int64_t stopped = ticks();
    Outcome outcome = UNCOMMON;
    if (count == 3 && !keywords && args[1] == Py_None && SLOT(self, SPAN.copies) == Py_None &&
        SLOT(self, SPAN.edited) == Py_None &&
        (SLOT(self, SPAN.token) == Py_None || restore_context(self)))
        outcome = end(self, stopped);
    return RESULT(outcome, Py_None, exit);
}

static PyMethodDef methods[] = {
    METHOD_ENTRY(
        "start", track_start,
        "start($self, name)\n--\n\nOpens a span that is a parent within this timeline only."),
    METHOD_ENTRY("end", track_end,
                 "end($self, name)\n--\n\nCloses the latest open span of this name."),
    METHOD_ENTRY("event", track_event, "event($self, name)\n--\n\nRecords an instant."),
    METHOD_ENTRY("span", track_span,
                 "span($self, name, /, **attributes)\n--\n\n"
                 "A context manager and decorator, current in OpenTelemetry's context while open."),
    METHOD_ENTRY("__enter__", span_enter, "__enter__($self)\n--\n\n"),
    METHOD_ENTRY("__exit__", span_exit, "__exit__($self, exc_type, exc_val, exc_tb)\n--\n\n"),
    METHOD_ENTRY("_begin", span_begin, "_begin($self, parent, span_id=None, *links)\n--\n\n"),
    METHOD_ENTRY("__init__", span_init, "__init__($self, owner, name, attributes)\n--\n\n"),
    METHOD_ENTRY("_make_current", span_make_current, "_make_current($self, context)\n--\n\n"),
};

PyObject *accelerate_spans(PyObject *Py_UNUSED(module), PyObject *track_class) {
    Track = Py_NewRef(track_class);
    bind_values(), bind_streams(), bind_spans();
    TRACK.history = offset_of(Track, "_history");
    TRACK.key = offset_of(Track, "_key");
    unset_context = import_from("otelbridge.core.context", "UNSET_CONTEXT");
    TRACK.shift = offset_of(Track, "_shift");
    TRACK.tid = offset_of(Track, "_tid");
    Context = import_from("otelbridge.core.context", "Context");
    context_variable = import_from("otelbridge.core.context", "variable");
    stacks = import_from("otelbridge.core.track", "stacks");
    if (PyErr_Occurred()) return NULL;
    /* A context that is kept in some other way is left to the Python core. */
    if (!PyContextVar_CheckExact(context_variable)) Py_RETURN_NONE;
    asyncio_events = PyUnicode_InternFromString("asyncio.events");
    no_arguments = PyTuple_New(0);
    original.start = replace_method(Track, &methods[0]);
    original.end = replace_method(Track, &methods[1]);
    original.event = replace_method(Track, &methods[2]);
    original.span = replace_method(Track, &methods[3]);
    original.enter = replace_method(ActiveSpan, &methods[4]);
    original.exit = replace_method(ActiveSpan, &methods[5]);
    original.begin = replace_method(ActiveSpan, &methods[6]);
    original.init = replace_method(ActiveSpan, &methods[7]);
    original.make_current = replace_method(ActiveSpan, &methods[8]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
