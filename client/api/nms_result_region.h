/* Has kiln_nms's large results written to a region that the client keeps for them. Through the socket they
 * would be copied three times, which can cost more than the NMS. */
#ifndef KILN_CLIENT_API_NMS_RESULT_REGION_H
#define KILN_CLIENT_API_NMS_RESULT_REGION_H

#include <kiln/kiln.h>

/* For a call that kiln_nms_call has made from these. Does nothing where the reply is the better way, or the
 * region is still in use, or none can be had. May block, to map it, and fails only if that waited for the
 * daemon in vain. */
kiln_status nms_room_offer(kiln_call *call, const kiln_tensor *boxes, const kiln_tensor *scores,
                           const kiln_nms_options *options);

#endif
