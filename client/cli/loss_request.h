/* The tensor parameters of the losses and of `ctc_align`. */
#ifndef KILN_CLI_LOSS_REQUEST_H
#define KILN_CLI_LOSS_REQUEST_H

#include "client/cli/array.h"

/* What one has to be converted to; NEED_EITHER for any other method. */
array_need loss_request_need(const char *method, const char *name);

#endif
