/* `prepare`, `begin` and `end`, and the choice of a parent.
 *
 * Making a span or a trace can start the garbage collector, and so run any Python code. Every
 * reference that is used after such a call is therefore owned, or belongs to the caller.
 */

#include "spans.h"

SpanSlots SPAN;
TrackSlots TRACK;
PyObject *OpenSpan, *ActiveSpan, *SPAN_KEY;

static struct {
    Py_ssize_t details, flags, local, sampled, text, trace_state;
} TRACE;
static struct {
    Py_ssize_t limits, random_bits, sampling, span_ids;
} STATE;
static Py_ssize_t exported_slot, unexported_slot;
static PyObject *Trace, *Parent, *Recent, *SPANS, *state, *open_spans, *innermost;
static PyObject *default_flags, *sixty_four;
static int64_t max_open_spans;
static LastNumber last_id, last_parent_id, last_start;

/* Most spans end within moments, so they enter the registry only if Python asks for it first. */
static PyObject *newest[32];
static int newest_count;

static int register_newest(void) {
    for (int i = 0; i < newest_count; i++)
        if (PyDict_SetItem(open_spans, SLOT(newest[i], SPAN.span_id), newest[i]) < 0) return -1;
    while (newest_count) Py_DECREF(newest[--newest_count]);
    return 0;
}

PyObject *complete_registry(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return register_newest() < 0 ? NULL : Py_NewRef(Py_None);
}

static bool unregister(PyObject *span) {
    if (newest_count && newest[newest_count - 1] == span) {
        newest_count--;
        Py_DECREF(span);
    } else if (register_newest() < 0 || PyDict_DelItem(open_spans, SLOT(span, SPAN.span_id)) < 0) {
        return PyErr_Clear(), false;
    }
    return true;
}

void bind_spans(void) {
    OpenSpan = import_from("otelbridge.core.spans", "OpenSpan");
    Recent = import_from("otelbridge.core.spans", "Recent");
    open_spans = import_from("otelbridge.core.spans", "_registry");
    as_int64(import_from("otelbridge.core.spans", "MAX_OPEN_SPANS"), &max_open_spans);
    ActiveSpan = import_from("otelbridge.core.active_span", "ActiveSpan");
    Trace = import_from("otelbridge.core.traces", "Trace");
    Parent = import_from("otelbridge.core.traces", "Parent");
    SPANS = import_from("otelbridge.core.state", "SPANS");
    state = import_from("otelbridge.core.state", "state");
    SPAN_KEY = import_from("otelbridge.core.context", "SPAN_KEY");
    innermost = import_from("otelbridge.core.track", "innermost");
    default_flags = import_from("otelbridge.model", "DEFAULT_FLAGS");
    if (PyErr_Occurred()) return;
    sixty_four = PyLong_FromLong(64);

#define FIND(slots, type, prefix, name) slots.name = offset_of(type, prefix #name)
#define OPEN(name) FIND(SPAN, OpenSpan, "", name)
#define ACTIVE(name) FIND(SPAN, ActiveSpan, "_", name)
#define OF_TRACE(name) FIND(TRACE, Trace, "", name)
#define OF_STATE(name) FIND(STATE, (PyObject *)Py_TYPE(state), "", name)
    OPEN(span_id), OPEN(trace), OPEN(below), OPEN(context), OPEN(history);
    OPEN(is_exported), OPEN(is_open), OPEN(line), OPEN(name), OPEN(started);
    ACTIVE(attributes), ACTIVE(copies), ACTIVE(edited);
    ACTIVE(is_stale), ACTIVE(owner), ACTIVE(token);
    OF_TRACE(details), OF_TRACE(flags), OF_TRACE(local);
    OF_TRACE(sampled), OF_TRACE(text), OF_TRACE(trace_state);
    OF_STATE(limits), OF_STATE(random_bits), OF_STATE(sampling), OF_STATE(span_ids);
    exported_slot = offset_of(Recent, "exported");
    unexported_slot = offset_of(Recent, "unexported");
}

/* Whether C can record a span of this name on this track now. */
bool is_ready(PyObject *track, PyObject *name) {
    return IS(Unicode, name) && is_scalar(name) && IS_A(Recent, SLOT(track, TRACK.history)) &&
           PyDict_GET_SIZE(open_spans) + newest_count < max_open_spans;
}

/* This is `limits.allow_as_json`, but for the JSON. The first two limits are those on the count and
 * on the length. */
bool limits_allow(PyObject *attributes) {
    PyObject *limits = SLOT(state, STATE.limits);
    Py_ssize_t size = PyDict_GET_SIZE(attributes);
    int64_t most;
    return !size || (as_int64(PyTuple_GET_ITEM(limits, 0), &most) && size <= most &&
                     PyTuple_GET_ITEM(limits, 1) == Py_None);
}

void init_span(PyObject *span, PyObject *track, PyObject *name, PyObject *context) {
    set_slot(span, SPAN.name, name);
    set_slot(span, SPAN.history, SLOT(track, TRACK.history));
    set_slot(span, SPAN.context, context);
    set_slot(span, SPAN.is_open, Py_False);
    set_slot(span, SPAN.below, Py_None);
}

PyObject *new_span(PyObject *type, PyObject *track, PyObject *name, PyObject *context) {
    PyObject *span = ((PyTypeObject *)type)->tp_alloc((PyTypeObject *)type, 0);
    if (span) init_span(span, track, name, context);
    return span;
}

/* This and the next return a borrowed span, or NULL if there is none. */
PyObject *topmost_open(PyObject *span) {
    for (; IS_A(OpenSpan, span); span = SLOT(span, SPAN.below))
        if (SLOT(span, SPAN.is_open) == Py_True) return span;
    return NULL;
}

PyObject *current_span(PyObject *context) {
    return context && PyDict_Check(context) ? PyDict_GetItemWithError(context, SPAN_KEY) : NULL;
}

static PyObject *new_trace(PyObject *bound) {
    PyObject *trace = ((PyTypeObject *)Trace)->tp_alloc((PyTypeObject *)Trace, 0);
    PyObject *high = NULL, *low = NULL, *text = NULL;
    int sampled = -1;
    if (trace) high = PyObject_CallOneArg(SLOT(state, STATE.random_bits), sixty_four);
    if (high) low = PyObject_CallOneArg(SLOT(state, STATE.random_bits), sixty_four);
    if (low) sampled = PyObject_RichCompareBool(low, bound, Py_LT);
    if (sampled >= 0) {
        uint64_t first = PyLong_AsUnsignedLongLongMask(high);
        uint64_t second = PyLong_AsUnsignedLongLongMask(low);
        Buffer hex;
        buffer_init(&hex);
        put_hex(&hex, first);
        put_hex(&hex, first || second ? second : 1);
        text = PyUnicode_FromStringAndSize(hex.data, 32);
    }
    if (text) {
        SLOT(trace, TRACE.text) = text;
        set_slot(trace, TRACE.sampled, sampled ? Py_True : Py_False);
        set_slot(trace, TRACE.flags, default_flags);
        set_slot(trace, TRACE.trace_state, Py_None);
        set_slot(trace, TRACE.details, Py_None);
        set_slot(trace, TRACE.local, Py_None);
    } else {
        Py_CLEAR(trace);
    }
    Py_XDECREF(high);
    Py_XDECREF(low);
    return trace;
}

/* The common cases of `innermost`: one of our own spans, None for a new trace, or else NULL. */
PyObject *own_parent(PyObject *context, PyObject *top) {
    if (top && SLOT(top, SPAN.context) == context) return top;
    PyObject *current = current_span(context);
    if (!current) return top ? top : Py_None;
    int64_t id, current_started, top_started;
    if (!IS_A(ActiveSpan, current) || SLOT(current, SPAN.is_stale) != Py_False ||
        !as_int64(SLOT(current, SPAN.span_id), &id) || !id)
        return NULL;
    if (!top) return current;
    if (current == current_span(SLOT(top, SPAN.context))) return top;
    if (!as_int64(SLOT(current, SPAN.started), &current_started) ||
        !as_int64(SLOT(top, SPAN.started), &top_started))
        return NULL;
    return current_started >= top_started ? current : top;
}

bool is_parent(PyObject *parent) {
    return IS_A(Parent, parent) && IS_A(Trace, SLOT(parent, SPAN.trace)) &&
           SLOT(parent, SPAN.span_id);
}

/* Returns a new reference to the parent's trace, and gives one to the parent's id. */
static PyObject *find_parent(PyObject *context, PyObject *top, PyObject *name, PyObject **id) {
    PyObject *parent = Py_XNewRef(own_parent(context, top)), *trace = NULL;
    PyObject *bound = Py_NewRef(PyTuple_GET_ITEM(SLOT(state, STATE.sampling), 1));
    if (parent == Py_None && bound != Py_None) {
        if ((trace = new_trace(bound))) *id = Py_NewRef(Py_None);
    } else {
        if (!parent || parent == Py_None) {
            PyObject *arguments[] = {context, top ? top : Py_None, name};
            Py_XSETREF(parent, PyObject_Vectorcall(innermost, arguments, 3, NULL));
        }
        if (is_parent(parent)) {
            trace = Py_NewRef(SLOT(parent, SPAN.trace));
            *id = Py_NewRef(SLOT(parent, SPAN.span_id));
        } else if (parent) {
            PyErr_SetString(PyExc_TypeError, "a span's parent has no trace");
        }
    }
    Py_XDECREF(parent);
    Py_DECREF(bound);
    return trace;
}

static inline bool put_id(Buffer *line, PyObject *id, LastNumber *last) {
    if (id == Py_None) return PUT_LITERAL(line, "null"), true;
    unsigned long number = PyLong_AsUnsignedLong(id);
    put_near(line, number, last);
    return number == ULONG_MAX && PyErr_Occurred() ? (PyErr_Clear(), false) : true;
}

void put_exemplar(Buffer *line, PyObject *span) {
    PyObject *trace = is_parent(span) ? SLOT(span, SPAN.trace) : NULL;
    if (trace && SLOT(trace, TRACE.sampled) == Py_True) {
        put_byte(line, '['), put_scalar(line, SLOT(trace, TRACE.text));
        put_byte(line, ','), put_id(line, SLOT(span, SPAN.span_id), &last_id);
        put_byte(line, ']');
    } else {
        PUT_LITERAL(line, "null");
    }
}

bool put_attributes(Buffer *line, PyObject *attributes) {
    PyObject *key, *value;
    Py_ssize_t position = 0;
    put_byte(line, '{');
    for (bool first = true; PyDict_Next(attributes, &position, &key, &value); first = false) {
        if (!first) put_byte(line, ',');
        if (!put_scalar(line, key)) return false;
        put_byte(line, ':');
        if (!put_scalar(line, value)) return false;
    }
    put_byte(line, '}');
    return true;
}

static bool put_record(Buffer *line, PyObject *span, PyObject *trace, PyObject *parent_id,
                       PyObject *tid, int64_t start_ns, const Buffer *attributes) {
    PyObject *details = SLOT(trace, TRACE.details), *text = SLOT(trace, TRACE.text);
    bool ok = IS(Unicode, text) && PyUnicode_GET_LENGTH(text) == 32;
    if (!ok) return false;
    put_byte(line, '['), ok &= put_id(line, SLOT(span, SPAN.span_id), &last_id);
    PUT_LITERAL(line, ",\""), put(line, PyUnicode_DATA(text), 32);
    PUT_LITERAL(line, "\","), ok &= put_id(line, parent_id, &last_parent_id);
    put_byte(line, ','), ok &= put_scalar(line, SLOT(span, SPAN.name));
    put_byte(line, ','), ok &= put_scalar(line, tid);
    put_byte(line, ','), put_near(line, (uint64_t)start_ns, &last_start);
    if (attributes) put_byte(line, ','), put(line, attributes->data, attributes->size);
    if (IS(Bytes, details)) {
        if (!attributes) PUT_LITERAL(line, ",null");
        put_byte(line, ',');
        put(line, PyBytes_AS_STRING(details), (size_t)PyBytes_GET_SIZE(details));
    }
    PUT_LITERAL(line, "]\n");
    return ok;
}

/* This also finds the parent. The caller must own `context` and `top`. */
Outcome prepare(PyObject *span, PyObject *track, PyObject *context, PyObject *top,
                const Buffer *attributes) {
    PyObject *parent_id = NULL;
    PyObject *trace = find_parent(context, top, SLOT(span, SPAN.name), &parent_id);
    if (!trace) return FAILED;
    Outcome outcome = prepare_under(span, track, trace, parent_id, NULL, attributes);
    Py_DECREF(trace);
    Py_DECREF(parent_id);
    return outcome;
}

/* The span gets the next id if `id` is NULL. */
Outcome prepare_under(PyObject *span, PyObject *track, PyObject *trace, PyObject *parent_id,
                      PyObject *id, const Buffer *attributes) {
    int64_t shift, start_ns;
    if (!as_int64(SLOT(track, TRACK.shift), &shift)) return UNCOMMON;
    PyObject *local = SLOT(trace, TRACE.local);
    set_slot(span, SPAN.trace, local == Py_None ? trace : local);
    set_slot(span, SPAN.is_exported, SLOT(trace, TRACE.sampled));
    Py_XSETREF(SLOT(span, SPAN.span_id),
               id ? Py_NewRef(id) : PyIter_Next(SLOT(state, STATE.span_ids)));
    int64_t started = ticks();
    Py_XSETREF(SLOT(span, SPAN.started), PyLong_FromLongLong(started));

    Outcome outcome = SLOT(span, SPAN.span_id) && SLOT(span, SPAN.started) ? UNCOMMON : FAILED;
    Buffer line;
    buffer_init(&line);
    if (outcome != FAILED && !__builtin_add_overflow(started, shift, &start_ns) && start_ns >= 0 &&
        put_record(&line, span, trace, parent_id, SLOT(track, TRACK.tid), start_ns, attributes)) {
        Py_XSETREF(SLOT(span, SPAN.line), bytes_of(&line));
        outcome = SLOT(span, SPAN.line) ? DONE : FAILED;
    } else {
        buffer_free(&line);
    }
    return outcome;
}

Outcome begin(PyObject *span) {
    if (newest_count == Py_ARRAY_LENGTH(newest) && register_newest() < 0) return FAILED;
    set_slot(span, SPAN.is_open, Py_True);
    newest[newest_count++] = Py_NewRef(span);
    if (SLOT(span, SPAN.is_exported) != Py_True) return DONE;
    PyObject *line = SLOT(span, SPAN.line);
    int taken = append_line(SPANS, PyBytes_AS_STRING(line), (size_t)PyBytes_GET_SIZE(line));
    return taken < 0 ? FAILED : DONE;
}

/* The caller must own `span`. This is UNCOMMON if it has ended already. */
Outcome end(PyObject *span, int64_t stopped) {
    int64_t started;
    if (!SLOT(span, SPAN.span_id) || !as_int64(SLOT(span, SPAN.started), &started) || started < 0 ||
        !IS(Bytes, SLOT(span, SPAN.line)) || !IS_A(Recent, SLOT(span, SPAN.history)))
        return UNCOMMON;
    if (!unregister(span)) return UNCOMMON;
    set_slot(span, SPAN.is_open, Py_False);
    return write_ended(span, stopped - started);
}

Outcome write_ended(PyObject *span, int64_t duration) {
    PyObject *begin_line = SLOT(span, SPAN.line), *history = SLOT(span, SPAN.history);
    Py_ssize_t size = PyBytes_GET_SIZE(begin_line);
    Buffer digits;
    buffer_init(&digits);
    put_unsigned(&digits, duration > 0 ? (uint64_t)duration : 0);
    PyObject *entry = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)digits.size + size);
    if (!entry) return FAILED;
    memcpy(PyBytes_AS_STRING(entry), digits.data, digits.size);
    memcpy(PyBytes_AS_STRING(entry) + digits.size, PyBytes_AS_STRING(begin_line), (size_t)size);
    int is_seen =
        SLOT(span, SPAN.is_exported) != Py_True
            ? 1
            : append_line(SPANS, PyBytes_AS_STRING(entry), (size_t)PyBytes_GET_SIZE(entry));
    if (!is_seen) Py_SETREF(entry, PyTuple_Pack(2, entry, Py_None));
    PyObject *kept = SLOT(history, is_seen ? exported_slot : unexported_slot), *result = NULL;
    if (entry && is_seen >= 0) result = append_to(kept, entry);
    Py_XDECREF(entry);
    Py_XDECREF(result);
    return result ? DONE : FAILED;
}
