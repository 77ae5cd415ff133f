#include "proto/writer.h"

#include <msgpack.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 512, FIXSTR_TAG = 0xa0, MAX_FIXSTR_BYTES = 31 };

void writer_free(writer *out) {
    free(out->bytes);
    *out = (writer){0};
}

bool writer_reserve(writer *out, size_t more) {
    out->failed |= more > SIZE_MAX / 4;
    if (out->failed || out->capacity - out->length >= more)
        return !out->failed;
    size_t needed = out->length + more + FIRST_CAPACITY;
    size_t capacity = needed > 2 * out->capacity ? needed : 2 * out->capacity;
    char *bytes = realloc(out->bytes, capacity);
    if (!bytes) {
        out->failed = true;
        return false;
    }
    out->bytes = bytes;
    out->capacity = capacity;
    return true;
}

void write_raw(writer *out, const void *bytes, size_t length) {
    if (length > 0 && writer_reserve(out, length)) {
        memcpy(out->bytes + out->length, bytes, length);
        out->length += length;
    }
}

int writer_append(void *out, const char *bytes, size_t length) {
    write_raw(out, bytes, length);
    return 0;
}

#define PACKER(out) (&(msgpack_packer){(out), writer_append})

void write_nil(writer *out) {
    msgpack_pack_nil(PACKER(out));
}

void write_bool(writer *out, bool value) {
    if (value)
        msgpack_pack_true(PACKER(out));
    else
        msgpack_pack_false(PACKER(out));
}

void write_int(writer *out, int64_t value) {
    msgpack_pack_int64(PACKER(out), value);
}

void write_uint(writer *out, uint64_t value) {
    msgpack_pack_uint64(PACKER(out), value);
}

void write_float(writer *out, double value) {
    msgpack_pack_double(PACKER(out), value);
}

void write_string(writer *out, const char *text) {
    size_t length = strlen(text);
    if (length > MAX_FIXSTR_BYTES) {
        msgpack_pack_str(PACKER(out), length);
        write_raw(out, text, length);
    } else if (writer_reserve(out, 1 + length)) {
        out->bytes[out->length] = (char)(FIXSTR_TAG | length);
        char *end = mempcpy(out->bytes + out->length + 1, text, length);
        out->length = (size_t)(end - out->bytes);
    }
}

void *write_bin_space(writer *out, size_t length) {
    out->failed |= length > UINT32_MAX;
    msgpack_pack_bin(PACKER(out), length);
    if (!writer_reserve(out, length))
        return NULL;
    out->length += length;
    return out->bytes + out->length - length;
}

void write_bin(writer *out, const void *bytes, size_t length) {
    void *space = write_bin_space(out, length);
    if (space && length > 0)
        memcpy(space, bytes, length);
}

void write_array(writer *out, size_t items) {
    msgpack_pack_array(PACKER(out), items);
}

void write_map(writer *out, size_t pairs) {
    msgpack_pack_map(PACKER(out), pairs);
}

void write_uint_field(writer *out, const char *key, uint64_t value) {
    write_string(out, key);
    write_uint(out, value);
}

void write_ints_field(writer *out, const char *key, const int64_t *values, int count) {
    write_string(out, key);
    write_array(out, (size_t)count);
    for (int i = 0; i < count; i++)
        write_int(out, values[i]);
}

void write_string_field(writer *out, const char *key, const char *text) {
    write_string(out, key);
    write_string(out, text);
}
