/* Decides where a planned request's results go, and checks that they may. */
#ifndef KILN_ENGINE_OUTPUTS_H
#define KILN_ENGINE_OUTPUTS_H

#include "engine/arguments.h"

/* `out` is the parameter of that name, or NULL. Afterwards each output's binding has the layout of its place,
 * and the job's has the rows that there is room for. */
bool outputs_bind(request *call, const msgpack_object *out, const region_finder *regions);

/* After the job: false, with its error set, if a result had more rows than there was room for. */
bool outputs_fit(request *call);

/* The bytes of one step along the first dimension. */
size_t output_row_bytes(const layout *tensor);

#endif
