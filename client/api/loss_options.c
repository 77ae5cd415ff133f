#include "client/api/loss_options.h"

#include "client/api/options.h"
#include "client/core/call.h"

kiln_loss_options loss_options_set(kiln_call *call, const kiln_loss_options *given) {
    kiln_loss_options options = KILN_LOSS_OPTIONS_INIT;
    error *err = &call->setter_failure;
    if (!options_read(&options, offsetof(kiln_loss_options, reserved), given, "KILN_LOSS_OPTIONS_INIT",
                      err) ||
        !options_check_backend(options.backend, err))
        return options;
    options_set_tensor(call, "input_lengths", options.input_lengths);
    options_set_tensor(call, "label_lengths", options.label_lengths);
    options_set_tensor(call, "grad_scale", options.grad_scale);
    options_set_tensor(call, "starts", options.starts);
    if (options.blank != 0)
        kiln_set_int(call, "blank", options.blank);
    if (options.prune_width != 0)
        kiln_set_int(call, "prune_width", options.prune_width);
    if (options.fastemit != 0)
        kiln_set_float(call, "fastemit", options.fastemit);
    if (options.clamp != 0)
        kiln_set_float(call, "clamp", options.clamp);
    options_set_timeout(call, options.timeout_ms);
    options_set_backend(call, options.backend);
    options_set_flag(call, "normalized", options.normalized);
    options_set_flag(call, "zero_infinity", options.zero_infinity);
    return options;
}
