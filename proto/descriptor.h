/* Reads and writes the description of a tensor on the wire, whose data is inline or in a region. */
#ifndef KILN_PROTO_DESCRIPTOR_H
#define KILN_PROTO_DESCRIPTOR_H

#include "proto/layout.h"
#include "proto/writer.h"

#include <msgpack.h>

typedef struct descriptor {
    layout layout;
    uint64_t span;     /* see layout_span */
    bool lacks_memory; /* it has neither data nor a region, as `plan` allows */
    bool in_region;
    uint64_t region;
    uint64_t offset;
    const char *data; /* inline: points into the message, and may not be aligned */
} descriptor;

/* Checks everything that needs no knowledge of the region. Errors speak of the argument `name`. */
bool descriptor_read(const msgpack_object *value, const char *name, bool may_lack_memory, descriptor *tensor,
                     error *err);

/* Whether the tensor lies within a region of that size. */
bool descriptor_fits(const descriptor *tensor, uint64_t region_bytes);

/* Writes an inline tensor and returns the place for its `bytes` of data, as write_bin_space does. That place
 * is a multiple of four bytes into the message, which spares the reader a copy. */
void *descriptor_write_inline(writer *out, const layout *tensor, size_t bytes);

/* Returns where the region's id lies in `out`, as eight big-endian bytes, so that a client can patch it
 * after it has mapped the region again. */
size_t descriptor_write_region(writer *out, const layout *tensor, uint64_t region, uint64_t offset);

#endif
