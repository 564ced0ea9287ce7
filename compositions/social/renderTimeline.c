/* renderTimeline(name, posts): a timeline's page. */
#include "text.h"

int dandelion_main(void) {
    builder page = {0};
    FORMAT(&page, "{\"reader\":\"%\",\"posts\":%}", input(0), input(1));
    output(0, page);
    return 0;
}
