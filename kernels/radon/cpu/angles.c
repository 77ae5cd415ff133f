/* Examines the angles on the calling thread, as a group of one. */
#include "kernels/radon/cpu/work.h"

#define COLLECTIVE static inline
#include "kernels/radon/scan.h"

COLLECTIVE void group_wait(void) {
}

COLLECTIVE double group_max(double value) {
    return value;
}

COLLECTIVE uint32_t group_sum(uint32_t value) {
    return value;
}

COLLECTIVE bool group_stopped(radon_group group) {
    return op_job_stopped(group.job);
}

radon_status radon_cpu_examine_angles(const radon_cpu_work *work) {
    return scan_examine((radon_group){.size = 1, .job = work->job}, &work->problem, &work->scan);
}
