/* Moves replies to their calls, and tells the caller's event loop. Nothing here blocks. */
#ifndef KILN_CLIENT_REMOTE_DISPATCH_H
#define KILN_CLIENT_REMOTE_DISPATCH_H

#include "client/remote/sending.h"

/* Reads once, and hands out the replies. True if anything moved. */
bool dispatch_receive(kiln_client *client);

/* The last step of a public function: brings the event descriptor up to date. */
void dispatch_notify(kiln_client *client);

/* sending_proceed and dispatch_notify, for the functions that must also work after a close or a fork. */
void dispatch_flush(kiln_client *client);

#endif
