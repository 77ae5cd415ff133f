/* The threads that the CPU backend borrows for one job. A job that finds them taken works alone: the other
 * workers are then keeping the cores busy. */
#ifndef KILN_SERVER_TEAM_H
#define KILN_SERVER_TEAM_H

#include "kernels/op.h"

/* `lanes` counts the borrowing thread. NULL on failure. */
op_team *team_open(unsigned lanes, cpu_level level);
void team_close(op_team *team);

#endif
