/* A random request whose answer follows from how it was made. */
#ifndef KILN_TESTS_STRESS_SOAK_EXAMPLE_H
#define KILN_TESTS_STRESS_SOAK_EXAMPLE_H

#include "proto/layout.h"
#include "tests/stress/soak/soak.h"

/* Well-behaved clients' boxes, scores, gradients and some of their logits have magnitudes from MARK up to
 * MARK_END. Nothing of the other clients' comes near. */
#define MARK 0x1p23F
#define MARK_END 0x1p40F

enum { EXAMPLE_BYTES = 96 << 10, MAX_TENSORS = 5 };

/* Every element is four bytes. */
typedef union element {
    float real;
    int32_t integer;
} element;

typedef struct example_tensor {
    const char *name;
    layout layout;
    element *values;
    float tolerance;  /* of a result; 0 for the very bits */
    int64_t capacity; /* the rows that a result needs in a region, whatever the data */
    element *place;   /* in the region; NULL if it travels inline */
} example_tensor;

typedef struct example {
    const char *method;
    tally kind;
    bool marked, large;
    example_tensor inputs[MAX_TENSORS], results[MAX_TENSORS];
    size_t input_count, result_count, used;
    element storage[EXAMPLE_BYTES / sizeof(element)];
} example;

/* A large example is too much for the daemon's loop, and so waits for a worker. */
void example_make(example *made, bool marked, bool large);

/* These return the values, which start as zeros. A shape ends with -1. */
element *example_input(example *to, const char *name, kiln_dtype dtype, const int *shape);
element *example_result(example *to, const char *name, kiln_dtype dtype, const int *shape, float tolerance);
#define SHAPE(...) ((const int[]){__VA_ARGS__, -1})

void make_nms(example *made);
void make_ctc_loss(example *made);
void make_rnnt_loss(example *made);
void make_alignment(example *made);

#endif
