/* The levels of the log's lines, from the most important down. */
#ifndef KILN_SERVER_CONFIG_LOG_LEVEL_H
#define KILN_SERVER_CONFIG_LOG_LEVEL_H

typedef enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARNING, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG } log_level;

#endif
