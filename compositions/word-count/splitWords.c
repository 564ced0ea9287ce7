/* splitWords OUT: distributes the words of standard input, in lower case, to the files OUT@KEY/words. */
#include <ctype.h>
#include <limits.h>
#include <stdint.h>
#include <sys/stat.h>

#include "lines.h"

enum { KEYS = 8 };

/* FNV-1a. */
static unsigned key_of(const char *word, size_t size) {
    uint32_t hash = 2166136261;
    for (size_t i = 0; i < size; i++) hash = (hash ^ (unsigned char)word[i]) * 16777619;
    return hash % KEYS;
}

static FILE *open_share(const char *out, unsigned key) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s@%u", out, key);
    mkdir(path, 0777);
    snprintf(path, sizeof path, "%s@%u/words", out, key);
    return need(fopen(path, "w"), path);
}

int main(int argc, char **argv) {
    if (argc != 2) errx(2, "usage: splitWords OUT");
    FILE *shares[KEYS] = {0};
    char *line = NULL;
    size_t room = 0;
    for (ssize_t length; (length = getline(&line, &room, stdin)) > 0;) {
        for (char *word = line, *end = line; word < line + length; word = ++end) {
            for (; isalpha((unsigned char)*end); end++) *end = (char)tolower(*end);
            if (end == word) continue;
            *end = '\0';
            unsigned key = key_of(word, (size_t)(end - word));
            if (shares[key] == NULL) shares[key] = open_share(argv[1], key);
            fprintf(shares[key], "%s\n", word);
        }
    }
    if (!feof(stdin) || fflush(NULL) != 0) err(1, "cannot split the text");
    return 0;
}
