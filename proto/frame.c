#include "proto/frame.h"

/* What a value's first byte says about the bytes behind it. */
typedef struct value_header {
    uint8_t count_bytes;     /* width of the big-endian count that follows */
    uint8_t fixed_bytes;     /* payload besides what is counted */
    uint8_t values_per_item; /* 1 for arrays, 2 for maps, 0 where the count is of bytes */
    uint8_t count;           /* where the first byte holds it */
} value_header;

enum { FIRST_TAGGED = 0xc0, UNUSED_TAG = 0xc1, FIRST_NEGATIVE_FIXINT = 0xe0 };

static const value_header tagged[FIRST_NEGATIVE_FIXINT - FIRST_TAGGED] = {
    {0, 0, 0, 0}, {0, 0, 0, 0}, {0, 0, 0, 0}, {0, 0, 0, 0},                /* nil, unused, booleans */
    {1, 0, 0, 0}, {2, 0, 0, 0}, {4, 0, 0, 0},                              /* bin */
    {1, 1, 0, 0}, {2, 1, 0, 0}, {4, 1, 0, 0},                              /* ext */
    {0, 4, 0, 0}, {0, 8, 0, 0},                                            /* float */
    {0, 1, 0, 0}, {0, 2, 0, 0}, {0, 4, 0, 0}, {0, 8, 0, 0},                /* uint */
    {0, 1, 0, 0}, {0, 2, 0, 0}, {0, 4, 0, 0}, {0, 8, 0, 0},                /* int */
    {0, 2, 0, 0}, {0, 3, 0, 0}, {0, 5, 0, 0}, {0, 9, 0, 0}, {0, 17, 0, 0}, /* fixext */
    {1, 0, 0, 0}, {2, 0, 0, 0}, {4, 0, 0, 0},                              /* str */
    {2, 0, 1, 0}, {4, 0, 1, 0},                                            /* array */
    {2, 0, 2, 0}, {4, 0, 2, 0},                                            /* map */
};

static value_header header_of(uint8_t tag) {
    if (tag < 0x80 || tag >= FIRST_NEGATIVE_FIXINT)
        return (value_header){0};
    if (tag < 0x90)
        return (value_header){.values_per_item = 2, .count = tag & 0x0f};
    if (tag < 0xa0)
        return (value_header){.values_per_item = 1, .count = tag & 0x0f};
    if (tag < FIRST_TAGGED)
        return (value_header){.count = tag & 0x1f};
    return tagged[tag - FIRST_TAGGED];
}

static uint64_t big_endian(const uint8_t *bytes, size_t width) {
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | bytes[i];
    return number;
}

static bool open_container(frame_scanner *scanner, uint64_t values, error *err) {
    scanner->values += values;
    if (scanner->values > FRAME_MAX_VALUES)
        return FAIL(err, KILN_TOO_LARGE,
                    "the message claims %zu values and the limit is %d; send arrays as tensors",
                    scanner->values, FRAME_MAX_VALUES);
    if (scanner->depth == FRAME_MAX_DEPTH)
        return FAIL(err, KILN_TOO_LARGE, "the message nests at least %d deep and the limit is %d",
                    FRAME_MAX_DEPTH + 1, FRAME_MAX_DEPTH);
    scanner->left[scanner->depth++] = (uint32_t)values;
    return true;
}

frame_state frame_scan(frame_scanner *scanner, const char *bytes, size_t available, size_t max_bytes,
                       error *err) {
    while (scanner->length == 0 || scanner->depth > 0) {
        if (scanner->length >= available)
            return FRAME_INCOMPLETE;
        const uint8_t *value = (const uint8_t *)bytes + scanner->length;
        if (*value == UNUSED_TAG) {
            error_set(err, KILN_BAD_REQUEST, "byte %zu of the message is 0xc1, which is not MessagePack",
                      scanner->length);
            return FRAME_REFUSED;
        }
        value_header header = header_of(*value);
        if (available - scanner->length <= header.count_bytes)
            return FRAME_INCOMPLETE;

        uint64_t count = header.count + big_endian(value + 1, header.count_bytes);
        scanner->length +=
            1U + header.count_bytes + header.fixed_bytes + (header.values_per_item ? 0 : count);
        if (scanner->length > max_bytes) {
            error_set(
                err, KILN_TOO_LARGE,
                "the message needs at least %zu bytes and the limit is %zu; put large tensors in a region",
                scanner->length, max_bytes);
            return FRAME_REFUSED;
        }
        if (scanner->depth > 0)
            scanner->left[scanner->depth - 1]--;
        if (header.values_per_item && count && !open_container(scanner, count * header.values_per_item, err))
            return FRAME_REFUSED;
        while (scanner->depth > 0 && scanner->left[scanner->depth - 1] == 0)
            scanner->depth--;
    }
    return scanner->length <= available ? FRAME_COMPLETE : FRAME_INCOMPLETE;
}

/* Reads an integer that is not negative, and moves past it. */
static bool read_unsigned(const uint8_t **at, const uint8_t *end, uint64_t *number) {
    if (*at >= end)
        return false;
    uint8_t tag = *(*at)++;
    *number = tag;
    if (tag < 0x80)
        return true;
    size_t width = header_of(tag).fixed_bytes;
    if (tag < 0xcc || tag > 0xd3 || (size_t)(end - *at) < width || (tag >= 0xd0 && **at >= 0x80))
        return false;
    *number = big_endian(*at, width);
    *at += width;
    return true;
}

uint64_t frame_peek_id(const char *bytes, size_t available) {
    if (available == 0)
        return 0;
    const uint8_t *at = (const uint8_t *)bytes, *end = at + available;
    value_header header = header_of(*at);
    if (header.values_per_item != 1 || available <= header.count_bytes ||
        header.count + big_endian(at + 1, header.count_bytes) < 2)
        return 0;
    at += 1 + header.count_bytes;
    uint64_t type, id;
    return read_unsigned(&at, end, &type) && read_unsigned(&at, end, &id) ? id : 0;
}
