/*
 * Where a call's first small objects go.
 *
 * Every page that a call writes to must be restored after it. Python's own allocator would scatter a
 * few objects over the gaps that start-up left in many pages; here they lie side by side. Once the
 * arena is used up, the call is long enough for that not to matter.
 */
#include "runtime.h"

enum { GRAIN = 16, CLASSES = 128, ARENA = 128 << 10 };

/* Comes before each object. */
typedef struct header {
    _Alignas(GRAIN) size_t grains;
    struct header *next_free;
} header;

static struct {
    _Alignas(4096) size_t used;
    header *free[CLASSES];
    header blocks[ARENA / GRAIN];
} arena;

/* For the domains "mem" and "object", which are each hook's context. */
static PyMemAllocatorEx originals[2];

static header *header_of(void *memory) {
    return (uintptr_t)memory - (uintptr_t)arena.blocks < sizeof arena.blocks ? (header *)memory - 1 : NULL;
}

static void *take(size_t size) {
    if (size == 0 || size > (CLASSES - 1) * GRAIN) return NULL;
    size_t grains = (size + GRAIN - 1) / GRAIN;
    header *block = arena.free[grains];
    if (block != NULL) {
        arena.free[grains] = block->next_free;
    } else if (arena.used + 1 + grains <= ARENA / GRAIN) {
        block = &arena.blocks[arena.used];
        block->grains = grains;
        arena.used += 1 + grains;
    }
    return block != NULL ? block + 1 : NULL;
}

static void *allocate(void *context, size_t size) {
    const PyMemAllocatorEx *original = context;
    void *memory = take(size);
    return memory != NULL ? memory : original->malloc(original->context, size);
}

/* Python has made sure that the product does not overflow. */
static void *allocate_zeroed(void *context, size_t count, size_t size) {
    const PyMemAllocatorEx *original = context;
    void *memory = take(count * size);
    return memory != NULL ? memset(memory, 0, count * size) : original->calloc(original->context, count, size);
}

static void release(void *context, void *memory) {
    const PyMemAllocatorEx *original = context;
    header *block = header_of(memory);
    if (block != NULL) {
        block->next_free = arena.free[block->grains];
        arena.free[block->grains] = block;
    } else {
        original->free(original->context, memory);
    }
}

static void *resize(void *context, void *memory, size_t size) {
    const PyMemAllocatorEx *original = context;
    if (memory == NULL) return allocate(context, size);
    header *block = header_of(memory);
    if (block == NULL) return original->realloc(original->context, memory, size);
    if (size <= block->grains * GRAIN) return memory;
    void *moved = allocate(context, size);
    if (moved != NULL) {
        memcpy(moved, memory, block->grains * GRAIN);
        release(context, memory);
    }
    return moved;
}

void open_arena(void) {
    const int domains[] = {PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ};
    for (size_t i = 0; i < LENGTH(domains); i++) {
        PyMem_GetAllocator(domains[i], &originals[i]);
        PyMem_SetAllocator(domains[i], &(PyMemAllocatorEx){&originals[i], allocate, allocate_zeroed, resize, release});
    }
}
