#include "client/cli/npy_dictionary.h"

#include <ctype.h>
#include <string.h>

/* What is left to read of some text. */
typedef struct span {
    const char *at, *end;
} span;

static size_t length_of(span text) {
    return (size_t)(text.end - text.at);
}

static bool equals(span text, const char *word) {
    return length_of(text) == strlen(word) && memcmp(text.at, word, strlen(word)) == 0;
}

static void skip_spaces(span *text) {
    while (text->at < text->end && isspace((unsigned char)*text->at))
        text->at++;
}

static bool take(span *text, const char *word) {
    skip_spaces(text);
    if (length_of(*text) < strlen(word) || memcmp(text->at, word, strlen(word)) != 0)
        return false;
    text->at += strlen(word);
    return true;
}

static bool take_string(span *text, span *contents) {
    take(text, "u"); /* Python 2's */
    if (!take(text, "'") && !take(text, "\""))
        return false;
    *contents = (span){text->at, memchr(text->at, text->at[-1], length_of(*text))};
    if (contents->end)
        text->at = contents->end + 1;
    return contents->end != NULL;
}

static bool refuse(const span *text, const char *expected, error *err) {
    return FAIL(err, KILN_BAD_ARGUMENT, "the header is damaged: found %s, expected %s",
                strbuf_quote(text->at, length_of(*text)).text, expected);
}

static const char *name_other_type(char letter) {
    switch (letter) {
    case 'O':
        return "Python objects, as rows of unequal length become";
    case 'U':
    case 'S':
    case 'a':
        return "strings";
    case 'c':
        return "complex numbers";
    case 'M':
    case 'm':
        return "dates or times";
    case 'V':
        return "raw bytes, as bfloat16 is saved";
    case 'f':
        return "floats of a width other than 16, 32 or 64 bits";
    default:
        return "elements of an unknown type";
    }
}

static bool read_type(span *text, stored_array *found, error *err) {
    static const struct {
        const char *code;
        element_kind kind;
    } types[] = {{"f2", ELEMENT_FLOAT},    {"f4", ELEMENT_FLOAT},    {"f8", ELEMENT_FLOAT},
                 {"i1", ELEMENT_SIGNED},   {"i2", ELEMENT_SIGNED},   {"i4", ELEMENT_SIGNED},
                 {"i8", ELEMENT_SIGNED},   {"u1", ELEMENT_UNSIGNED}, {"u2", ELEMENT_UNSIGNED},
                 {"u4", ELEMENT_UNSIGNED}, {"u8", ELEMENT_UNSIGNED}, {"b1", ELEMENT_BOOL}};
    if (take(text, "["))
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "holds a structured array, expected plain numbers; save the field that you need");
    span type;
    if (!take_string(text, &type))
        return refuse(text, "a type such as '<f4'", err);
    span code = type;
    found->big_endian = take(&code, ">");
    if (!found->big_endian && !take(&code, "<") && !take(&code, "|"))
        take(&code, "=");
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (equals(code, types[i].code)) {
            found->kind = types[i].kind;
            found->element_bytes = (size_t)(types[i].code[1] - '0');
            return true;
        }
    }
    /* After an empty code comes its closing quote. */
    return FAIL(err, KILN_BAD_ARGUMENT, "holds %s (%s), expected plain numbers; save it as float32 or int32",
                name_other_type(*code.at), strbuf_quote(type.at, length_of(type)).text);
}

static bool read_order(span *text, stored_array *found, error *err) {
    found->fortran_order = take(text, "True");
    return found->fortran_order || take(text, "False") || refuse(text, "True or False", err);
}

static bool read_length(span *text, int64_t *length, error *err) {
    skip_spaces(text);
    const char *start = text->at;
    for (*length = 0; text->at < text->end && isdigit((unsigned char)*text->at); text->at++)
        if (__builtin_mul_overflow(*length, 10, length) ||
            __builtin_add_overflow(*length, *text->at - '0', length))
            return FAIL(err, KILN_BAD_ARGUMENT, "the shape overflows; the header is damaged");
    if (text->at == start)
        return refuse(text, "a length of 0 or more", err);
    take(text, "L"); /* Python 2's */
    return true;
}

static bool read_shape(span *text, stored_array *found, error *err) {
    if (!take(text, "("))
        return refuse(text, "a shape such as (300, 4)", err);
    for (found->rank = 0; !take(text, ")");) {
        int64_t length;
        if (!read_length(text, &length, err))
            return false;
        if (found->rank == KILN_MAX_RANK)
            return FAIL(err, KILN_BAD_ARGUMENT, "has more than %d dimensions; reshape it", KILN_MAX_RANK);
        found->shape[found->rank++] = length;
        if (!take(text, ","))
            return take(text, ")") || refuse(text, "the end of the shape", err);
    }
    return true;
}

static const struct {
    const char *key;
    bool (*read)(span *text, stored_array *found, error *err);
} fields[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};

enum { FIELD_COUNT = sizeof fields / sizeof *fields };

static bool read_field(span *text, stored_array *found, bool *seen, error *err) {
    span start = *text, key;
    if (take_string(text, &key) && take(text, ":")) {
        for (size_t i = 0; i < FIELD_COUNT; i++) {
            if (equals(key, fields[i].key) && !seen[i]) {
                seen[i] = true;
                return fields[i].read(text, found, err);
            }
        }
    }
    return refuse(&start, "'descr', 'fortran_order' and 'shape', once each", err);
}

bool npy_dictionary_parse(const char *text, size_t length, stored_array *found, error *err) {
    span rest = {text, text + length};
    bool seen[FIELD_COUNT] = {false};
    *found = (stored_array){0};
    if (!take(&rest, "{"))
        return refuse(&rest, "a dictionary", err);
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (!read_field(&rest, found, seen, err))
            return false;
        if (!take(&rest, ",") && i + 1 < FIELD_COUNT)
            return refuse(&rest, "a comma and another key", err);
    }
    if (!take(&rest, "}"))
        return refuse(&rest, "the end of the dictionary", err);
    skip_spaces(&rest);
    return rest.at == rest.end || refuse(&rest, "only padding after the dictionary", err);
}
