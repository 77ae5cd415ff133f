/* What the daemon says about itself. */
#ifndef KILN_SERVER_RPC_STATUS_METHODS_H
#define KILN_SERVER_RPC_STATUS_METHODS_H

#include "server/rpc/dispatch.h"

bool method_info(invocation *asked, error *err);
bool method_stats(invocation *asked, error *err);
bool method_tuning(invocation *asked, error *err);

#endif
