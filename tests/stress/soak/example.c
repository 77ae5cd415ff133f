#include "tests/stress/soak/example.h"

#include <string.h>

static element *add(example *to, example_tensor *tensor, const char *name, kiln_dtype dtype,
                    const int *shape) {
    *tensor = (example_tensor){
        .name = name, .layout.dtype = dtype, .values = to->storage + to->used, .capacity = *shape};
    while (*shape >= 0)
        tensor->layout.shape[tensor->layout.rank++] = *shape++;
    layout_make_contiguous(&tensor->layout);
    size_t count = (size_t)layout_elements(&tensor->layout);
    to->used += count;
    if (to->used > COUNT_OF(to->storage))
        fail("an example of %s is too large", to->method);
    return memset(tensor->values, 0, count * sizeof(element));
}

element *example_input(example *to, const char *name, kiln_dtype dtype, const int *shape) {
    return add(to, &to->inputs[to->input_count++], name, dtype, shape);
}

element *example_result(example *to, const char *name, kiln_dtype dtype, const int *shape, float tolerance) {
    example_tensor *tensor = &to->results[to->result_count++];
    add(to, tensor, name, dtype, shape);
    tensor->tolerance = tolerance;
    return tensor->values;
}

void example_make(example *made, bool marked, bool large) {
    static const struct {
        const char *method;
        tally kind;
        void (*make)(example *);
    } kinds[] = {{"nms", RIGHT_NMS, make_nms},
                 {"ctc_loss", RIGHT_CTC, make_ctc_loss},
                 {"rnnt_loss", RIGHT_RNNT, make_rnnt_loss},
                 {"ctc_align", RIGHT_ALIGNMENT, make_alignment}};
    int chosen = random_between(0, COUNT_OF(kinds) - 1);
    made->method = kinds[chosen].method;
    made->kind = kinds[chosen].kind;
    made->marked = marked;
    made->large = large;
    made->input_count = made->result_count = made->used = 0;
    kinds[chosen].make(made);
}
