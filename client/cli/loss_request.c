#include "client/cli/loss_request.h"

#include <string.h>

static const char *const methods[] = {"ctc_loss", "ctc_align", "rnnt_loss", "rnnt_simple_loss", NULL};
static const char *const values[] = {"logits", "am", "lm", NULL};
static const char *const labels[] = {"labels", "input_lengths", "label_lengths", "starts", NULL};

static bool is_among(const char *name, const char *const *names) {
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

array_need loss_request_need(const char *method, const char *name) {
    if (!is_among(method, methods))
        return NEED_EITHER;
    if (strcmp(name, "grad_scale") == 0)
        return NEED_F32;
    return is_among(name, values) ? NEED_VALUES : is_among(name, labels) ? NEED_LABELS : NEED_EITHER;
}
