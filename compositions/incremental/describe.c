/* Formats the counts as text. With no shards there are no counts, and it prints zeros. */
#include <inttypes.h>
#include <stdio.h>

#include "counts.h"

int main(void) {
    counts all = sum_of(0, (counts){0});
    char text[128];
    snprintf(text, sizeof text, "%" PRIu64 " lines, %" PRIu64 " words, %" PRIu64 " bytes\n", all.lines, all.words, all.bytes);
    dandelion_output_text(0, text);
    return 0;
}
