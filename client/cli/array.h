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
    NEED_VALUES, /* floats keep their width, and the rest becomes f32 */
    NEED_F32,    /* floats of any width are rounded to it */
    NEED_LABELS  /* i32 for the types that it holds, else i64 */
} array_need;

/* Row-major and contiguous. */
typedef struct array {
    layout layout;
    void *data;
} array;

/* Of zeros. The shape must have passed layout_span. */
bool array_create(kiln_dtype dtype, int rank, const int64_t *shape, array *made, error *err);

/* Refuses an integer or a label that the needed type does not hold exactly. */
bool array_convert(const stored_array *stored, array_need need, array *converted, error *err);

/* The element at a row-major position; NaN outside the array. */
double array_value(const array *tensor, int64_t index);

size_t array_bytes(const array *tensor);
void array_free(array *tensor);

#endif
