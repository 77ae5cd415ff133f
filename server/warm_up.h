#ifndef KILN_SERVER_WARM_UP_H
#define KILN_SERVER_WARM_UP_H

#include "server/executor.h"

/* Runs every operator's samples, so that the first client pays for no module load, and so that a GPU which
 * this build has no code for is found out at the start. */
bool warm_up(const executor *stream, error *err);

#endif
