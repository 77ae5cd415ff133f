/* The options that the losses share. */
#ifndef KILN_CLIENT_API_LOSS_OPTIONS_H
#define KILN_CLIENT_API_LOSS_OPTIONS_H

#include <kiln/kiln.h>

/* `given` may be NULL. Only what differs from the default is sent, so the daemon refuses by name an option
 * that the method lacks. A failure is kept, like a setter's. Returns the options that it has read. */
kiln_loss_options loss_options_set(kiln_call *call, const kiln_loss_options *given);

#endif
