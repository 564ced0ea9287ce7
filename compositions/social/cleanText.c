/* cleanText(text): the inside of a JSON string, with a space for each control character. */
#include "text.h"

int dandelion_main(void) {
    text raw = input(0);
    if (raw.size > 1000) dandelion_fail("a text has at most 1000 bytes");
    builder clean = {0};
    for (size_t i = 0; i < raw.size; i++) {
        if (raw.at[i] == '"' || raw.at[i] == '\\') add(&clean, TEXT("\\"));
        add(&clean, (unsigned char)raw.at[i] < ' ' ? TEXT(" ") : part(raw, i, i + 1));
    }
    output(0, clean);
    return 0;
}
