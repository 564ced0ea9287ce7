/* PolyBench prints its arrays to standard error, of which a call keeps only the end. */
#include <stdio.h>
#undef stderr
#define stderr stdout
