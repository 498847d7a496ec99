/* Plain lines as the `spans` of an OTLP ScopeSpans. This follows formats/otlp/encode.py. */

#include "lines.h"

#define DEFAULT_FLAGS 0x101

static inline void put_varint(Buffer *out, uint64_t number) {
    for (; number > 127; number >>= 7) put_byte(out, (int)(number & 127) | 128);
    put_byte(out, (int)number);
}

static inline void put_fixed(Buffer *out, uint64_t bytes) { put(out, &bytes, 8); }

static inline void put_text(Buffer *out, int tag, Text text) {
    put_byte(out, tag);
    put_varint(out, text.size);
    put(out, text.data, text.size);
}

/* This leaves one byte for a message's length, which is enough for most. */
static inline size_t open_message(Buffer *out, int tag) {
    put_byte(out, tag);
    put_byte(out, 0);
    return out->size;
}

static inline void close_message(Buffer *out, size_t start) {
    size_t size = out->size - start, more = 0;
    for (size_t rest = size; rest > 127; rest >>= 7) more++;
    if ((more && !extend(out, more)) || out->failed) return;
    if (more) memmove(out->data + start + more, out->data + start, size);
    char *length = out->data + start - 1;
    for (; size > 127; size >>= 7) *length++ = (char)(size | 128);
    *length = (char)size;
}

static void put_attribute(Buffer *out, const Attribute *attribute) {
    size_t pair = open_message(out, 0x4A);
    put_text(out, 0x0A, attribute->key);
    size_t value = open_message(out, 0x12);
    uint64_t bits;
    switch (attribute->kind) {
    case STRING: put_text(out, 0x0A, attribute->string); break;
    case BOOLEAN: put_byte(out, 0x10), put_byte(out, (int)attribute->integer); break;
    case INTEGER: put_byte(out, 0x18), put_varint(out, (uint64_t)attribute->integer); break;
    case REAL:
        memcpy(&bits, &attribute->real, 8);
        put_byte(out, 0x21), put_fixed(out, htole64(bits));
        break;
    case NOTHING: break;
    }
    close_message(out, value);
    close_message(out, pair);
}

static void put_span(Buffer *out, const Line *line, const uint64_t trace[2]) {
    size_t span = open_message(out, 0x12);
    PUT_LITERAL(out, "\x0A\x10"), put(out, trace, 16);
    PUT_LITERAL(out, "\x12\x08"), put_fixed(out, htobe64(line->span_id));
    if (line->has_parent) PUT_LITERAL(out, "\x22\x08"), put_fixed(out, htobe64(line->parent_id));
    put_byte(out, 0x39), put_fixed(out, htole64(line->start_ns));
    put_byte(out, 0x41), put_fixed(out, htole64(line->end_ns));
    if (line->name.size) put_text(out, 0x2A, line->name);
    PUT_LITERAL(out, "\x30\x01"); /* The kind is internal. */

    Attribute attribute;
    if (line->attributes.size) {
        Scanner scanner = {line->attributes.data, line->attributes.data + line->attributes.size};
        while (next_attribute(&scanner, &attribute)) {
            put_attribute(out, &attribute);
            scanner.at += scanner.at < scanner.end;
        }
    }
    if (line->track.data) {
        attribute = (Attribute){STRING, {TRACK_KEY, sizeof TRACK_KEY - 1}, line->track, 0, 0};
        put_attribute(out, &attribute);
    }
    uint32_t flags = htole32(line->flags ? line->flags : DEFAULT_FLAGS);
    PUT_LITERAL(out, "\x85\x01"), put(out, &flags, 4);
    close_message(out, span);
}

PyObject *otlp_spans(PyObject *Py_UNUSED(module), PyObject *data) {
    char *at;
    Py_ssize_t size, count = 0;
    if (PyBytes_AsStringAndSize(data, &at, &size) < 0) return NULL;
    Buffer out, rest;
    PyObject *spans = begin_bytes(&out, (size_t)size * 3 / 4);
    if (!spans) return NULL;
    buffer_init(&rest);

    PyThreadState *state = release_gil_for((size_t)size);
    Scanner scanner = {at, at + size};
    const char *trace_text = NULL;
    uint64_t trace[2] = {0};
    Line line;
    for (LineKind kind; (kind = next_line(&scanner, &line));) {
        if (kind == NOT_PLAIN) put(&rest, line.whole.data, line.whole.size);
        if (kind != PLAIN_END) continue;
        if (!trace_text || memcmp(trace_text, line.trace, 32)) {
            trace_text = line.trace;
            trace[0] = htobe64(hex_value(trace_text));
            trace[1] = htobe64(hex_value(trace_text + 16));
        }
        put_span(&out, &line, trace);
        count++;
    }
    take_gil(state);

    spans = finish_bytes(&out, spans);
    PyObject *others = bytes_of(&rest);
    return Py_BuildValue("NnN", spans, count, others);
}
