/* countWords: prints `COUNT WORD` for each distinct line of standard input. */
#include "lines.h"

int main(void) {
    lines words = {0};
    read_lines(&words, stdin);
    sort_lines(words, by_text);
    for (size_t first = 0, end = 0; first < words.count; first = end) {
        while (end < words.count && strcmp(words.at[first], words.at[end]) == 0) end++;
        printf("%zu %s", end - first, words.at[first]);
    }
    return 0;
}
