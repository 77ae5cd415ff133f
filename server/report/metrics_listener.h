/* Serves the metrics over HTTP on loopback. For the loop's thread. */
#ifndef KILN_SERVER_REPORT_METRICS_LISTENER_H
#define KILN_SERVER_REPORT_METRICS_LISTENER_H

#include "server/net/connection.h"

typedef struct metrics_listener metrics_listener;

/* On the port of the server's settings. NULL, with the reason, if it cannot. */
metrics_listener *metrics_listener_open(server *owner, error *err);

/* Takes NULL too. Its memory goes as the loop closes its handles. */
void metrics_listener_close(metrics_listener *self);

#endif
