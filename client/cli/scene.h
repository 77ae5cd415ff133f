/* Generated detector output, the same on every run. */
#ifndef KILN_CLI_SCENE_H
#define KILN_CLI_SCENE_H

#include "client/cli/parameters.h"

extern const option_group scene_options;

/* Adds `boxes` [B,N,4], or [B,N,5] if rotated, and `scores` [B,N,C], or [B,N] for parents. */
outcome scene_generate(const command_line *line, parameters *request);

#endif
