/* The helpers that all kinds of device share. */
#include "engine/device.h"

#include <unistd.h>

size_t host_memory_bytes(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

strbuf device_uuid_text(const uint8_t *uuid) {
    strbuf text = {"GPU"};
    for (int i = 0; i < DEVICE_UUID_BYTES; i++)
        strbuf_append(&text, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", uuid[i]);
    return text;
}
