/* Writes the metrics in Prometheus's text format. For the loop's thread. */
#ifndef KILN_SERVER_REPORT_METRICS_TEXT_H
#define KILN_SERVER_REPORT_METRICS_TEXT_H

#include "server/report/stats.h"

/* The caller frees the text. NULL without memory. */
char *metrics_text(const report_sources *from);

#endif
