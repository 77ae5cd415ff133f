#include "server/device.h"

#include <unistd.h>

size_t host_memory_bytes(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

phrase device_uuid_phrase(const uint8_t *uuid) {
    phrase text = {"GPU"};
    for (int i = 0; i < DEVICE_UUID_BYTES; i++)
        phrase_append(&text, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", uuid[i]);
    return text;
}
