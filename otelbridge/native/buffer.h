/* A growing run of bytes, and the JSON that we write into it. None of this needs the GIL. */

#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* After an allocation fails, writes do nothing. So callers check `failed` once, at the end. */
typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
    _Alignas(8) char small[512];
} Buffer;

static inline void buffer_init(Buffer *buffer) {
    buffer->data = buffer->small;
    buffer->size = 0;
    buffer->capacity = sizeof buffer->small;
    buffer->failed = false;
}

static inline void buffer_free(Buffer *buffer) {
    if (buffer->data != buffer->small) free(buffer->data);
}

bool buffer_grow(Buffer *buffer, size_t more);

/* Adds `size` bytes for the caller to fill. Returns NULL if there is no memory. */
static inline char *extend(Buffer *buffer, size_t size) {
    if (size > buffer->capacity - buffer->size && !buffer_grow(buffer, size)) return NULL;
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

static inline void put(Buffer *buffer, const void *bytes, size_t size) {
    char *place = extend(buffer, size);
    if (place) memcpy(place, bytes, size);
}

static inline void put_byte(Buffer *buffer, int byte) {
    char *place = extend(buffer, 1);
    if (place) *place = (char)byte;
}

#define PUT_LITERAL(buffer, text) put(buffer, text, sizeof(text) - 1)

void put_unsigned(Buffer *buffer, uint64_t number);
void put_signed(Buffer *buffer, int64_t number);
void put_hex(Buffer *buffer, uint64_t number);
void put_json_string(Buffer *buffer, const char *utf8, size_t size);
