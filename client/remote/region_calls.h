/* The functions on regions that block for the daemon. These are entries of the transport table. */
#ifndef KILN_CLIENT_REMOTE_REGION_CALLS_H
#define KILN_CLIENT_REMOTE_REGION_CALLS_H

#include "client/remote/state.h"

kiln_status region_calls_create(kiln_client *base, size_t size, kiln_region **region);
kiln_status region_calls_map_cuda(kiln_client *base, const void *handle, const void *device, void *data,
                                  kiln_region **region);
kiln_status region_calls_mode_of(kiln_client *base, kiln_region_mode *mode);
kiln_status region_calls_unmap(kiln_region *base, int32_t timeout_ms);
void region_calls_free(kiln_region *base);
kiln_status region_calls_lend(kiln_call *base, size_t bytes, char **memory);

#endif
