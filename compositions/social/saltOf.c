/* saltOf(account): its salt. */
#include "text.h"

int dandelion_main(void) {
    text salt = member(input(0), TEXT("salt"));
    dandelion_output_bytes(0, salt.at, salt.size);
    return 0;
}
