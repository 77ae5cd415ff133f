/* What kiln bench prints. */
#ifndef KILN_CLI_BENCH_REPORT_H
#define KILN_CLI_BENCH_REPORT_H

#include "client/cli/load.h"

void bench_report_text(const load *generator, const load_stats *stats, bool interrupted);
void bench_report_json(const load *generator, const load_stats *stats, bool interrupted);

#endif
