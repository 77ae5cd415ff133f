/* Decides where a planned call's results go, and checks that they may. engine.h declares those steps. */
#ifndef KILN_ENGINE_OUTPUTS_H
#define KILN_ENGINE_OUTPUTS_H

#include "engine/engine.h"

/* False, with the job's error, if the finished job had more rows for a result than its place holds. */
bool outputs_fit(engine_call *call);

#endif
