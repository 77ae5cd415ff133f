#include "tests/stress/soak/soak.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

ledger *shared;

static uint64_t first_seed, random_state;

void fail(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "soak: FAILED: %s (in the process with seed %llu)\n", message,
            (unsigned long long)first_seed);
    _exit(1);
}

void random_seed(uint64_t seed) {
    first_seed = random_state = seed;
}

/* SplitMix64. */
static uint64_t random_bits(void) {
    uint64_t bits = random_state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

int random_between(int least, int most) {
    return least + (int)((random_bits() >> 32) * (uint64_t)(most - least + 1) >> 32);
}

bool one_in(int chances) {
    return random_between(1, chances) == 1;
}

float random_float(void) {
    return (float)(random_bits() >> 40) * 0x1p-23F - 1;
}

int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void sleep_us(int64_t us) {
    nanosleep(&(struct timespec){us / 1000000, us % 1000000 * 1000}, NULL);
}
