/* Writes MessagePack into a growing buffer. A failed allocation is remembered, so callers check once. */
#ifndef KILN_PROTO_WRITER_H
#define KILN_PROTO_WRITER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All zeros is an empty writer. */
typedef struct writer {
    char *bytes;
    size_t length;
    size_t capacity;
    bool failed;
} writer;

void writer_free(writer *out);

/* Grows the capacity to `more` bytes past the length. */
bool writer_reserve(writer *out, size_t more);

void write_raw(writer *out, const void *bytes, size_t length);
/* This is write_raw as a msgpack_packer calls it. */
int writer_append(void *out, const char *bytes, size_t length);
void write_nil(writer *out);
void write_bool(writer *out, bool value);
void write_int(writer *out, int64_t value);
void write_uint(writer *out, uint64_t value);
void write_float(writer *out, double value);
void write_string(writer *out, const char *text);
void write_bin(writer *out, const void *bytes, size_t length);
void write_array(writer *out, size_t items);
void write_map(writer *out, size_t pairs);

/* Writes a bin whose bytes the caller fills in before the next write. Returns NULL after a failure. */
void *write_bin_space(writer *out, size_t length);

void write_uint_field(writer *out, const char *key, uint64_t value);
void write_ints_field(writer *out, const char *key, const int64_t *values, int count);
void write_string_field(writer *out, const char *key, const char *text);

#endif
