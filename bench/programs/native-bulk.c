/*
 * The baseline for `bulk`, with the example's own code on threads. `native-bulk words|sort THREADS CHUNK FILE` reads
 * the file, and then for each line of standard input does the job, and prints its seconds and a hash of its result.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "host.h"

#define dandelion_main count_chunk
#include "../../compositions/bulk/countChunk.c"
#undef dandelion_main
#define dandelion_main add_counts
#include "../../compositions/bulk/addCounts.c"
#undef dandelion_main
#define dandelion_main sample_bounds
#include "../../compositions/bulk/sampleBounds.c"
#undef dandelion_main
#define dandelion_main split_chunk
#include "../../compositions/bulk/splitChunk.c"
#undef dandelion_main
#define dandelion_main sort_pieces
#include "../../compositions/bulk/sortPieces.c"

enum { MAX_THREADS = 1024 };

typedef struct {
    int (*function)(void);
    call *calls;
    size_t count;
    atomic_size_t next;
} stage;

static int threads;

static void *work(void *argument) {
    stage *it = argument;
    for (size_t index; (index = it->next++) < it->count;) {
        if (!make_call(it->calls + index, it->function)) exit(1);
    }
    return NULL;
}

static void run(stage *it) {
    pthread_t all[MAX_THREADS];
    for (int i = 0; i < threads; i++) pthread_create(all + i, NULL, work, it);
    for (int i = 0; i < threads; i++) pthread_join(all[i], NULL);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void job(bool is_sort, const dandelion_item *chunks, size_t count) {
    double start = now();
    size_t keys = is_sort ? (size_t)RANGES : (size_t)SHARES;
    call bounds = {.inputs = {{chunks, count}}};
    if (is_sort) make_call(&bounds, sample_bounds);
    stage map = {is_sort ? split_chunk : count_chunk, calloc(count, sizeof(call)), count, 0};
    for (size_t i = 0; i < count; i++) {
        map.calls[i].inputs[0] = (dandelion_set){chunks + i, 1};
        map.calls[i].inputs[1] = (dandelion_set){bounds.outputs[0].items, 1};
    }
    run(&map);
    stage reduce = {is_sort ? sort_pieces : add_counts, calloc(keys, sizeof(call)), keys, 0};
    dandelion_item *groups = calloc(keys * count, sizeof *groups);
    for (size_t key = 0; key < keys; key++) {
        for (size_t i = 0; i < count; i++) groups[key * count + i] = map.calls[i].outputs[0].items[key];
        reduce.calls[key].inputs[0] = (dandelion_set){groups + key * count, count};
    }
    run(&reduce);
    double seconds = now() - start;

    uint64_t hash = 0;
    for (size_t key = 0; key < keys; key++) {
        dandelion_item result = reduce.calls[key].outputs[0].items[0];
        for (size_t i = 0; i < result.size; i++) hash = hash * 31 + ((unsigned char *)result.data)[i];
        free_call(reduce.calls + key);
    }
    for (size_t i = 0; i < count; i++) free_call(map.calls + i);
    free_call(&bounds), free(map.calls), free(reduce.calls), free(groups);
    printf("%f %llu\n", seconds, (unsigned long long)hash);
    fflush(stdout);
}

int main(int count, char **arguments) {
    FILE *file = count == 5 ? fopen(arguments[4], "rb") : NULL;
    if (file == NULL || (threads = atoi(arguments[2])) > MAX_THREADS) return 1;
    size_t size = (size_t)atol(arguments[3]), chunk_count = 0;
    dandelion_item *chunks = NULL;
    for (char *data; fread(data = malloc(size), size, 1, file) == 1;) {
        chunks = realloc(chunks, ++chunk_count * sizeof *chunks);
        chunks[chunk_count - 1] = (dandelion_item){.data = data, .size = size};
    }
    while (getchar() != EOF) job(strcmp(arguments[1], "sort") == 0, chunks, chunk_count);
}
