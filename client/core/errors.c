#include "client/core/errors.h"

#include <errno.h>
#include <kiln/kiln.h>
#include <string.h>

static _Thread_local error latest;

error *thread_error(void) {
    return &latest;
}

kiln_status report(const error *err) {
    if (err->code != KILN_OK)
        latest = *err;
    return err->code;
}

void error_from_errno(error *err, const char *action) {
    int number = errno;
    error_set(err, number == ENOMEM ? KILN_OUT_OF_MEMORY : KILN_SYSTEM, "%s failed: %s%s", action,
              errno_text(number).text,
              number == EMFILE || number == ETOOMANYREFS ? "; close descriptors, or raise `ulimit -n`" : "");
}

strbuf errno_text(int number) {
    strbuf scratch, described = {""};
    strbuf_append(&described, "%s", strerror_r(number, scratch.text, sizeof scratch.text));
    return described;
}

const char *kiln_last_error(void) {
    return latest.message;
}

const char *kiln_status_name(kiln_status status) {
    return status_name(status);
}
