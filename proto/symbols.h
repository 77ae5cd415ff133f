/* Finds the functions of a library that need not be installed. */
#ifndef KILN_PROTO_SYMBOLS_H
#define KILN_PROTO_SYMBOLS_H

/* Loads the library for good. NULL if it or the symbol is missing. */
void *find_symbol(const char *library, const char *symbol);

#endif
