/* countNames(list): its length. */
#include "text.h"

int dandelion_main(void) {
    int64_t count = 0;
    for (text list = input(0), name; next_string(&list, &name);) count++;
    dandelion_output_number(0, count);
    return 0;
}
