/* `Timer`'s blocks and `sample`. This follows core/samples.py. */

#include "spans.h"

static struct {
    Py_ssize_t exemplar_due, series, slowest, started;
} TIMER;
static struct {
    PyObject *enter, *exit, *sample, *record;
} original;
static PyObject *SAMPLES, *running_blocks, *export_name, *count_name, *total_name;
static PyObject *samples_name, *enabled_name, *timers_name;
static int64_t anchor_ns, exemplar_period_ns;

static bool is_outermost(void) {
    PyObject *blocks = NULL;
    PyContextVar_Get(running_blocks, NULL, &blocks);
    Py_XDECREF(blocks);
    return blocks == Py_None;
}

static void start_line(Buffer *line, PyObject *series, int64_t now) {
    buffer_init(line);
    put(line, PyBytes_AS_STRING(series), (size_t)PyBytes_GET_SIZE(series));
    static LastNumber last_time;
    put_near(line, (uint64_t)(now + anchor_ns), &last_time);
    put_byte(line, ',');
}

static PyObject *finish_line(Buffer *line) {
    PUT_LITERAL(line, "]\n");
    if (line->failed) return bytes_of(line);
    int taken = append_line(SAMPLES, line->data, line->size);
    buffer_free(line);
    return taken < 0 ? NULL : Py_NewRef(Py_None);
}

static METHOD(timer_enter) {
    if (count || keywords || SLOT(self, TIMER.started) != Py_None || !is_outermost())
        return call_original(original.enter, self, args, count, keywords);
    PyObject *now = PyLong_FromLongLong(ticks());
    if (!now) return NULL;
    Py_SETREF(SLOT(self, TIMER.started), now);
    return Py_NewRef(self);
}

/* This takes over the reference to `value`. */
static int store(PyObject *fields, PyObject *name, PyObject *value) {
    int result = value ? PyDict_SetItem(fields, name, value) : -1;
    Py_XDECREF(value);
    return result;
}

/* This is `Timer._export`, where the current span is none or one of ours. */
static PyObject *export_slowest(PyObject *timer, PyObject *seconds, int64_t stopped, bool is_due) {
    PyObject *parent = current_own_span();
    if (!parent) return PyObject_CallMethodOneArg(timer, export_name, seconds);
    Buffer line;
    start_line(&line, SLOT(timer, TIMER.series), stopped);
    put_scalar(&line, seconds);
    put_byte(&line, ',');
    put_exemplar(&line, parent);
    Py_DECREF(parent);
    set_slot(timer, TIMER.slowest, seconds);
    PyObject *due = is_due ? PyLong_FromLongLong(stopped + exemplar_period_ns) : NULL;
    if (due) Py_SETREF(SLOT(timer, TIMER.exemplar_due), due);
    line.failed |= is_due && !due;
    return finish_line(&line);
}

static PyObject *export(PyObject *timer, PyObject *seconds, int64_t started, int64_t stopped) {
    PyObject *series = SLOT(timer, TIMER.series), *slowest = SLOT(timer, TIMER.slowest);
    int64_t due;
    if (!IS(Bytes, series) || !is_live(SAMPLES)) Py_RETURN_NONE;
    if (!IS(Float, slowest) || !as_int64(SLOT(timer, TIMER.exemplar_due), &due))
        return PyObject_CallMethodOneArg(timer, export_name, seconds);
    if (stopped > due || PyFloat_AS_DOUBLE(seconds) > PyFloat_AS_DOUBLE(slowest))
        return export_slowest(timer, seconds, stopped, stopped > due);
    Buffer line;
    start_line(&line, series, stopped);
    put_signed(&line, stopped - started);
    PUT_LITERAL(&line, "e-9");
    return finish_line(&line);
}

static METHOD(timer_exit) {
    int64_t stopped = ticks(), started, calls;
    PyObject *fields = PyObject_GenericGetDict(self, NULL), *result = NULL;
    if (!fields) return NULL;
    PyObject *total = PyDict_GetItemWithError(fields, total_name),
             *window = PyDict_GetItemWithError(fields, samples_name);
    if (count != 3 || keywords || !window || !IS(Float, total) ||
        !as_int64(PyDict_GetItemWithError(fields, count_name), &calls) || calls == INT64_MAX ||
        !as_int64(SLOT(self, TIMER.started), &started) || started < 0 || !is_outermost()) {
        Py_DECREF(fields);
        return call_original(original.exit, self, args, count, keywords);
    }
    set_slot(self, TIMER.started, Py_None);
    Py_INCREF(window);
    double elapsed = (double)(stopped - started) / 1e9;
    PyObject *seconds = PyFloat_FromDouble(elapsed);
    if (seconds &&
        store(fields, total_name, PyFloat_FromDouble(PyFloat_AS_DOUBLE(total) + elapsed)) == 0 &&
        store(fields, count_name, PyLong_FromLongLong(calls + 1)) == 0)
        result = append_to(window, seconds);
    if (result) Py_SETREF(result, export(self, seconds, started, stopped));
    Py_XDECREF(seconds);
    Py_DECREF(window);
    Py_DECREF(fields);
    return result;
}

static METHOD(sample) {
    if (count == 2 && !keywords && IS(Bytes, args[0]) && IS(Float, args[1])) {
        Buffer line;
        start_line(&line, args[0], ticks());
        if (put_scalar(&line, args[1])) return finish_line(&line);
        buffer_free(&line);
    }
    return PyObject_Vectorcall(original.sample, args, (size_t)count, keywords);
}

static METHOD(collection_record) {
    PyObject *fields = PyObject_GenericGetDict(self, NULL), *timer = NULL;
    if (!fields) return NULL;
    PyObject *timers = PyDict_GetItemWithError(fields, timers_name);
    if (count == 1 && !keywords && IS(Unicode, args[0]) && IS(Dict, timers) &&
        PyDict_GetItemWithError(fields, enabled_name) == Py_True)
        timer = Py_XNewRef(PyDict_GetItemWithError(timers, args[0]));
    Py_DECREF(fields);
    return timer ? timer : call_original(original.record, self, args, count, keywords);
}

static PyMethodDef methods[] = {
    METHOD_ENTRY("__enter__", timer_enter, "__enter__($self)\n--\n\n"),
    METHOD_ENTRY("__exit__", timer_exit, "__exit__($self, exc_type, exc_val, exc_tb)\n--\n\n"),
    METHOD_ENTRY("sample", sample, "sample(series, value, *rest)\n--\n\n"),
    METHOD_ENTRY("record", collection_record, "record($self, key)\n--\n\nThe timer for this key."),
};

PyObject *accelerate_collection(PyObject *Py_UNUSED(module), PyObject *TimerCollection) {
    enabled_name = PyUnicode_InternFromString("_enabled");
    timers_name = PyUnicode_InternFromString("_timers");
    original.record = replace_method(TimerCollection, &methods[3]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *accelerate_timers(PyObject *Py_UNUSED(module), PyObject *Timer) {
    bind_values(), bind_streams();
    TIMER.exemplar_due = offset_of(Timer, "_exemplar_due");
    TIMER.series = offset_of(Timer, "_series");
    TIMER.slowest = offset_of(Timer, "_slowest");
    TIMER.started = offset_of(Timer, "_started");
    SAMPLES = import_from("otelbridge.core.state", "SAMPLES");
    running_blocks = import_from("otelbridge.core.samples", "running_blocks");
    original.sample = import_from("otelbridge.core.samples", "sample");
    as_int64(import_from("otelbridge.core.clock", "ANCHOR_NS"), &anchor_ns);
    as_int64(import_from("otelbridge.core.samples", "EXEMPLAR_PERIOD_NS"), &exemplar_period_ns);
    if (PyErr_Occurred()) return NULL;
    export_name = PyUnicode_InternFromString("_export");
    samples_name = PyUnicode_InternFromString("_samples");
    count_name = PyUnicode_InternFromString("count");
    total_name = PyUnicode_InternFromString("total");
    original.enter = replace_method(Timer, &methods[0]);
    original.exit = replace_method(Timer, &methods[1]);
    return PyErr_Occurred() ? NULL : PyCFunction_New(&methods[2], NULL);
}
