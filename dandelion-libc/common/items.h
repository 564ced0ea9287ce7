#ifndef DANDELION_ITEMS_H
#define DANDELION_ITEMS_H

#include <dandelion.h>

DANDELION_NORETURN void __dandelion_no_such_input(size_t set);
DANDELION_NORETURN void __dandelion_no_such_output(size_t set);

#endif
