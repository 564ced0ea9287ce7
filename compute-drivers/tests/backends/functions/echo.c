/* Returns each input set as the output set with the same number, last set first. */
#include <dandelion.h>

int dandelion_main(void) {
    for (size_t set = dandelion_input_count(); set-- > 0;) {
        dandelion_set input = dandelion_input(set);
        for (size_t i = 0; i < input.count; i++) dandelion_output(set, input.items[i]);
    }
    return 0;
}
