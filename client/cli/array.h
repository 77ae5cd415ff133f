/* Arrays as NumPy stores them, and their conversion to tensors that the daemon takes. */
#ifndef KILN_CLI_ARRAY_H
#define KILN_CLI_ARRAY_H

#include "proto/layout.h"

typedef enum element_kind { ELEMENT_BOOL, ELEMENT_SIGNED, ELEMENT_UNSIGNED, ELEMENT_FLOAT } element_kind;

typedef struct stored_array {
    element_kind kind;
    size_t element_bytes;
    bool big_endian;
    bool fortran_order;
    int rank;
    int64_t shape[KILN_MAX_RANK];
    const unsigned char *data; /* borrowed, and not aligned */
} stored_array;

typedef enum array_need {
    NEED_EITHER, /* floats are values, and the rest labels */
    NEED_VALUES, /* floats keep their width; the rest becomes f32, or f64 if a magnitude passes 2^24 */
    NEED_LABELS, /* i32 for the types that it holds, else i64 */
    NEED_BOXES   /* values, but f64 past 2^22, so that corners such as cx + w / 2 are exact too */
} array_need;

/* A tensor, row-major and contiguous. */
typedef struct array {
    layout layout;
    void *data;
    bool was_integers; /* it was stored as integers or bools */
} array;

/* Makes an array of zeros. The shape must have passed layout_span. */
bool array_create(kiln_dtype dtype, int rank, const int64_t *shape, array *made, error *err);

/* Refuses an integer or a label that the needed type does not hold exactly. */
bool array_convert(const stored_array *stored, array_need need, array *converted, error *err);

/* Turns floats into f64. A failure leaves the array as it was. */
bool array_widen(array *tensor, error *err);

/* The element at a row-major position; NaN outside the array. */
double array_value(const array *tensor, int64_t index);

size_t array_bytes(const array *tensor);
void array_free(array *tensor);

#endif
