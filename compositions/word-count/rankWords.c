/* rankWords IN: prints the `COUNT WORD` lines of the files in a folder, greatest count first. */
#include <dirent.h>
#include <unistd.h>

#include "lines.h"

static int by_count(const void *a, const void *b) {
    long first = atol(*(char *const *)a), second = atol(*(char *const *)b);
    return first != second ? (first < second) - (first > second) : by_text(a, b);
}

int main(int argc, char **argv) {
    if (argc != 2) errx(2, "usage: rankWords IN");
    if (chdir(argv[1]) != 0) err(1, "%s", argv[1]);
    lines counts = {0};
    DIR *folder = need(opendir("."), argv[1]);
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (entry->d_name[0] == '.') continue;
        FILE *file = need(fopen(entry->d_name, "r"), entry->d_name);
        read_lines(&counts, file);
        fclose(file);
    }
    sort_lines(counts, by_count);
    for (size_t i = 0; i < counts.count; i++) fputs(counts.at[i], stdout);
    return 0;
}
