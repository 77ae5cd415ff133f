#include "client/cli/list_literal.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_UNKNOWN = -1 };

typedef struct list_reader {
    const char *at;
    stored_array found;
    double *numbers;
    size_t count;
    bool only_integers;
} list_reader;

static bool take(list_reader *reader, char mark) {
    reader->at += strspn(reader->at, " \t\r\n");
    if (*reader->at != mark)
        return false;
    reader->at++;
    return true;
}

static bool refuse(const list_reader *reader, const char *expected, error *err) {
    return FAIL(err, KILN_BAD_ARGUMENT, "found %s, expected %s",
                *reader->at ? strbuf_quote(reader->at, strlen(reader->at)).text : "no more text", expected);
}

static bool read_number(list_reader *reader, error *err) {
    char *end;
    double number = strtod(reader->at, &end);
    if (end == reader->at)
        return refuse(reader, "a number", err);
    bool is_integer = reader->at + strspn(reader->at, " \t\r\n+-0123456789") >= end;
    if (is_integer && fabs(number) >= 0x1p53)
        return refuse(reader, "an integer below 2^53", err);
    reader->only_integers &= is_integer;
    reader->numbers[reader->count++] = number;
    reader->at = end;
    return true;
}

static bool read_list(list_reader *reader, int axis, error *err) {
    if (!take(reader, '['))
        return refuse(reader, "a list in brackets", err);
    int64_t length = 0, *expected = &reader->found.shape[axis];
    for (; !take(reader, ']'); length++) {
        if (length > 0 && !take(reader, ','))
            return refuse(reader, "a comma or ]", err);
        if (length > 0 && take(reader, ']')) /* a last comma, as Python's formatters write */
            break;
        if (!(axis + 1 < reader->found.rank ? read_list(reader, axis + 1, err) : read_number(reader, err)))
            return false;
    }
    if (*expected == LENGTH_UNKNOWN)
        *expected = length;
    return length == *expected ||
           FAIL(err, KILN_BAD_ARGUMENT, "found rows of %" PRId64 " and %" PRId64 ", expected one length",
                *expected, length);
}

static bool read_all(list_reader *reader, error *err) {
    for (list_reader ahead = *reader; take(&ahead, '[');) {
        if (reader->found.rank == KILN_MAX_RANK)
            return FAIL(err, KILN_BAD_ARGUMENT, "found lists nested more than %d deep", KILN_MAX_RANK);
        reader->found.shape[reader->found.rank++] = LENGTH_UNKNOWN;
    }
    return read_list(reader, 0, err) && (take(reader, '\0') || refuse(reader, "nothing after the list", err));
}

bool list_literal_parse(const char *text, array_need need, array *parsed, error *err) {
    double *numbers = calloc(strlen(text) + 1, sizeof *numbers);
    if (!numbers)
        return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory for the list");
    list_reader reader = {
        .at = text,
        .found = {.kind = ELEMENT_FLOAT, .element_bytes = sizeof *numbers, .data = (unsigned char *)numbers},
        .numbers = numbers,
        .only_integers = true};
    bool converted =
        read_all(&reader, err) &&
        array_convert(&reader.found, need == NEED_EITHER && reader.only_integers ? NEED_LABELS : need, parsed,
                      err);
    free(numbers);
    return converted;
}
