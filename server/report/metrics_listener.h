/* Serves the metrics over HTTP on loopback. For the loop's thread. */
#ifndef KILN_SERVER_REPORT_METRICS_LISTENER_H
#define KILN_SERVER_REPORT_METRICS_LISTENER_H

#include "server/report/stats.h"

typedef struct metrics_listener metrics_listener;

/* Listens on the port that the settings give. NULL, with the reason, if it cannot. */
metrics_listener *metrics_listener_open(report_sources *from, error *err);

/* `self` may be NULL. Its memory goes as the loop closes its handles. */
void metrics_listener_close(metrics_listener *self);

#endif
