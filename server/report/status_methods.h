/* The methods in which the daemon describes itself. Their module is a report_sources. */
#ifndef KILN_SERVER_REPORT_STATUS_METHODS_H
#define KILN_SERVER_REPORT_STATUS_METHODS_H

#include "server/rpc/invocation.h"

method_handler method_info, method_stats, method_metrics, method_tuning;

#endif
