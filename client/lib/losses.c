/* The typed calls for the sequence losses and for forced alignment. */
#include "client/lib/destination.h"
#include "client/lib/errors.h"
#include "client/lib/loss_options.h"
#include "client/lib/tensor.h"

/* How many of the input's leading axes a result has. */
enum { PER_ITEM = 1, PER_FRAME = 2 };

static kiln_status begin(kiln_client *client, const char *method, kiln_call **call) {
    if (call)
        *call = NULL;
    if (!client || !call)
        return REPORT(KILN_BAD_ARGUMENT, "kiln_%s: %s must not be NULL", method, client ? "call" : "client");
    return kiln_call_create(client, method, call);
}

/* Returns its layout, which the results' follow from. */
static layout set_values(kiln_call *call, const char *name, const kiln_tensor *tensor, int rank) {
    error *err = &call->setter_failure;
    descriptor values = {0};
    if (err->code != KILN_OK || !tensor_describe(tensor, name, &values, err))
        return values.layout;
    if (values.layout.rank != rank)
        error_set(err, KILN_BAD_ARGUMENT, "%s: found the shape %s, expected %d dimensions", name,
                  layout_shape_phrase(&values.layout).text, rank);
    else if (tensor->dtype == KILN_I32 || tensor->dtype == KILN_I64)
        error_set(err, KILN_BAD_ARGUMENT, "%s: found %s, expected f16, bf16, f32 or f64", name,
                  dtype_name(tensor->dtype));
    kiln_set_tensor(call, name, tensor);
    return values.layout;
}

static void add_scores(kiln_call *call, const char *name, const kiln_tensor *tensor, layout input, int rank) {
    input.dtype = input.dtype == KILN_F64 ? KILN_F64 : KILN_F32;
    input.rank = rank;
    destination_add(call, name, tensor, &input);
}

static void add_frame_indices(kiln_call *call, const char *name, const kiln_tensor *tensor, layout input) {
    input.dtype = KILN_I32;
    input.rank = PER_FRAME;
    destination_add(call, name, tensor, &input);
}

static kiln_status finish(kiln_call **call) {
    error err;
    if (call_is_well_formed(*call, &err))
        return KILN_OK;
    kiln_call_free(*call);
    *call = NULL;
    return report(&err);
}

static kiln_status run_and_free(kiln_status made, kiln_call **call) {
    kiln_status status = made == KILN_OK ? kiln_run(*call) : made;
    kiln_call_free(*call);
    return status;
}

/* In each call the largest tensor goes last, so that the request's buffer does not move once it is large. */

static kiln_status loss_call(kiln_client *client, const char *method, int rank, const kiln_tensor *logits,
                             const kiln_tensor *labels, const kiln_loss_options *options,
                             const kiln_tensor *loss, const kiln_tensor *grad, kiln_call **call) {
    kiln_status status = begin(client, method, call);
    if (status != KILN_OK)
        return status;
    loss_options_set(*call, options);
    kiln_set_bool(*call, "grad", grad != NULL);
    kiln_set_tensor(*call, "labels", labels);
    layout input = set_values(*call, "logits", logits, rank);
    add_scores(*call, "loss", loss, input, PER_ITEM);
    destination_add(*call, "grad", grad, &input);
    return finish(call);
}

kiln_status kiln_ctc_loss_call(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                               const kiln_loss_options *options, const kiln_tensor *loss,
                               const kiln_tensor *grad, kiln_call **call) {
    return loss_call(client, "ctc_loss", 3, logits, labels, options, loss, grad, call);
}

kiln_status kiln_rnnt_loss_call(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                                const kiln_loss_options *options, const kiln_tensor *loss,
                                const kiln_tensor *grad, kiln_call **call) {
    return loss_call(client, "rnnt_loss", 4, logits, labels, options, loss, grad, call);
}

kiln_status kiln_ctc_align_call(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                                const kiln_loss_options *options, const kiln_tensor *path,
                                const kiln_tensor *frame_scores, const kiln_tensor *score, kiln_call **call) {
    kiln_status status = begin(client, "ctc_align", call);
    if (status != KILN_OK)
        return status;
    loss_options_set(*call, options);
    kiln_set_tensor(*call, "labels", labels);
    layout input = set_values(*call, "logits", logits, 3);
    add_frame_indices(*call, "path", path, input);
    add_scores(*call, "frame_scores", frame_scores, input, PER_FRAME);
    add_scores(*call, "score", score, input, PER_ITEM);
    return finish(call);
}

kiln_status kiln_rnnt_simple_loss_call(kiln_client *client, const kiln_tensor *am, const kiln_tensor *lm,
                                       const kiln_tensor *labels, const kiln_loss_options *options,
                                       const kiln_tensor *loss, const kiln_tensor *am_grad,
                                       const kiln_tensor *lm_grad, const kiln_tensor *starts,
                                       kiln_call **call) {
    kiln_status status = begin(client, "rnnt_simple_loss", call);
    if (status != KILN_OK)
        return status;
    bool prunes = loss_options_set(*call, options).prune_width != 0;
    if (starts && !prunes && (*call)->setter_failure.code == KILN_OK)
        error_set(&(*call)->setter_failure, KILN_BAD_ARGUMENT,
                  "options.prune_width: found 0, expected 1 or more, since starts is asked for");
    kiln_set_bool(*call, "grad", am_grad || lm_grad);
    kiln_set_tensor(*call, "labels", labels);
    layout predictions = set_values(*call, "lm", lm, 3);
    layout frames = set_values(*call, "am", am, 3);
    add_scores(*call, "loss", loss, frames, PER_ITEM);
    destination_add(*call, "am_grad", am_grad, &frames);
    destination_add(*call, "lm_grad", lm_grad, &predictions);
    add_frame_indices(*call, "starts", starts, frames);
    return finish(call);
}

kiln_status kiln_ctc_loss(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                          const kiln_loss_options *options, const kiln_tensor *loss,
                          const kiln_tensor *grad) {
    kiln_call *call;
    return run_and_free(kiln_ctc_loss_call(client, logits, labels, options, loss, grad, &call), &call);
}

kiln_status kiln_rnnt_loss(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                           const kiln_loss_options *options, const kiln_tensor *loss,
                           const kiln_tensor *grad) {
    kiln_call *call;
    return run_and_free(kiln_rnnt_loss_call(client, logits, labels, options, loss, grad, &call), &call);
}

kiln_status kiln_ctc_align(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                           const kiln_loss_options *options, const kiln_tensor *path,
                           const kiln_tensor *frame_scores, const kiln_tensor *score) {
    kiln_call *call;
    kiln_status made = kiln_ctc_align_call(client, logits, labels, options, path, frame_scores, score, &call);
    return run_and_free(made, &call);
}

kiln_status kiln_rnnt_simple_loss(kiln_client *client, const kiln_tensor *am, const kiln_tensor *lm,
                                  const kiln_tensor *labels, const kiln_loss_options *options,
                                  const kiln_tensor *loss, const kiln_tensor *am_grad,
                                  const kiln_tensor *lm_grad, const kiln_tensor *starts) {
    kiln_call *call;
    kiln_status made =
        kiln_rnnt_simple_loss_call(client, am, lm, labels, options, loss, am_grad, lm_grad, starts, &call);
    return run_and_free(made, &call);
}
