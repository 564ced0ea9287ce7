/*
 * Hands out the context's heap: pages for brk, mmap and large files, and small blocks for the rest.
 *
 * Memory from `fresh` up has never been used, and so is zero. What is freed below it goes on a list,
 * and is zeroed only if it is used again. Rights are not enforced inside a context.
 */
#include "libos.h"

#include <sys/mman.h>

enum { MAX_HOLES = 4096, SMALLEST = 32, CLASSES = 7, LARGEST = SMALLEST << (CLASSES - 1), SLAB = 4 * PAGE };

typedef struct {
    uintptr_t start, end;
} range;

static struct {
    uintptr_t first, fresh, limit;
    range inputs, program_break, slab;
    size_t hole_count;
    void *blocks[CLASSES];
} heap EVERY_CALL;

/* Free pages below `fresh`: ascending, and none touching the next. */
static range holes[MAX_HOLES];

/* Takes over the heap of this call, which begins with its inputs. */
void open_heap(void) {
    uintptr_t start = whole_pages((uintptr_t)platform.heap_start);
    heap.inputs = (range){(uintptr_t)platform.input_sets, start};
    if (heap.first == 0) heap.first = start;
    heap.fresh = start;
    heap.limit = (uintptr_t)platform.heap_end;
}

/* Tells the platform where the snapshot ends, and later calls' inputs go. */
void close_heap(void) { platform.heap_start = (char *)heap.fresh; }

long out_of_memory(long error) {
    platform.exit_code = EXIT_OUT_OF_MEMORY;
    return error;
}

/* Replaces the holes that touch `pages` by what is left of them, or by their union with it. */
static void set_free(range pages, bool is_free) {
    size_t first = 0;
    while (first < heap.hole_count && holes[first].end < pages.start) first++;
    size_t last = first;
    range around = pages;
    for (; last < heap.hole_count && holes[last].start <= pages.end; last++) {
        around = (range){smaller(around.start, holes[last].start), larger(around.end, holes[last].end)};
    }
    range parts[2] = {around, {0, 0}};
    if (!is_free) {
        parts[0].end = pages.start;
        parts[1] = (range){pages.end, around.end};
    }
    size_t count = 0;
    for (size_t i = 0; i < 2; i++) {
        /* With the list full, a hole is forgotten: wasteful, but safe. */
        if (parts[i].start < parts[i].end && heap.hole_count - (last - first) + count < MAX_HOLES) parts[count++] = parts[i];
    }
    if (count == 0 && first == last) return;
    memmove(holes + first + count, holes + last, (heap.hole_count - last) * sizeof *holes);
    memcpy(holes + first, parts, count * sizeof *holes);
    heap.hole_count += count - (last - first);
}

static void free_pages(uintptr_t start, uintptr_t end) {
    range below = {larger(start, heap.first), smaller(end, heap.inputs.start)};
    range above = {larger(start, heap.inputs.end), smaller(end, heap.fresh)};
    if (below.start < below.end) set_free(below, true);
    if (above.start < above.end) set_free(above, true);
}

static bool is_free(uintptr_t start, size_t size) {
    if (start > heap.limit || size > heap.limit - start) return false;
    for (size_t i = 0; i < heap.hole_count && holes[i].start <= start; i++) {
        if (start + size <= holes[i].end || holes[i].end == heap.fresh) return true;
    }
    return start >= heap.fresh;
}

static void *claim(uintptr_t start, size_t size, bool zeroed) {
    uintptr_t end = start + size, fresh = heap.fresh;
    heap.fresh = larger(fresh, end);
    if (start > fresh) free_pages(fresh, start);
    if (start < fresh) set_free((range){start, smaller(end, fresh)}, false);
    if (start < fresh && zeroed) memset((void *)start, 0, smaller(end, fresh) - start);
    return (void *)start;
}

static void *allocate_pages(size_t size, bool zeroed) {
    for (size_t i = 0; i < heap.hole_count; i++) {
        uintptr_t end = holes[i].end == heap.fresh ? heap.limit : holes[i].end;
        if (size <= end - holes[i].start) return claim(holes[i].start, size, zeroed);
    }
    return size <= heap.limit - heap.fresh ? claim(heap.fresh, size, zeroed) : NULL;
}

static void *resize_pages(uintptr_t start, size_t size, size_t new_size, bool may_move, bool zeroed) {
    if (new_size <= size) {
        free_pages(start + new_size, start + size);
    } else if (is_free(start + size, new_size - size)) {
        claim(start + size, new_size - size, zeroed);
    } else {
        char *moved = may_move ? allocate_pages(new_size, zeroed) : NULL;
        if (moved != NULL) {
            memcpy(moved, (void *)start, size);
            free_pages(start, start + size);
        }
        return moved;
    }
    return (void *)start;
}

static size_t class_of(size_t size) { return size <= SMALLEST ? 0 : (size_t)(64 - __builtin_clzl((size - 1) / SMALLEST)); }

void *allocate(size_t size) {
    if (size > LARGEST) return size <= heap.limit ? allocate_pages(whole_pages(size), false) : NULL;
    void **block = heap.blocks[class_of(size)];
    if (block != NULL) {
        heap.blocks[class_of(size)] = *block;
        return block;
    }
    size = SMALLEST << class_of(size);
    if (heap.slab.end - heap.slab.start < size) {
        uintptr_t slab = (uintptr_t)allocate_pages(SLAB, false);
        if (slab == 0) return NULL;
        heap.slab = (range){slab, slab + SLAB};
    }
    heap.slab.start += size;
    return (void *)(heap.slab.start - size);
}

void release(void *memory, size_t size) {
    if (size > LARGEST) {
        free_pages((uintptr_t)memory, (uintptr_t)memory + whole_pages(size));
    } else if (memory != NULL) {
        *(void **)memory = heap.blocks[class_of(size)];
        heap.blocks[class_of(size)] = memory;
    }
}

/* Only ever to a larger size. */
void *resize(void *memory, size_t size, size_t new_size) {
    if (new_size > heap.limit) return NULL;
    if (size > LARGEST) return resize_pages((uintptr_t)memory, whole_pages(size), whole_pages(new_size), true, false);
    void *moved = allocate(new_size);
    if (moved != NULL) {
        memcpy(moved, memory, size);
        release(memory, size);
    }
    return moved;
}

/* For what the library OS cannot do without. Unlike a function's, it is not zeroed. */
void *dandelion_alloc(size_t size) {
    void *memory = allocate(size);
    if (memory == NULL) end_call(EXIT_OUT_OF_MEMORY);
    return memory;
}

/* The break cannot grow past other pages, such as the inputs. Every allocator then turns to mmap. */
long move_break(uintptr_t end) {
    range *area = &heap.program_break;
    if (area->start == area->end && end == 0) *area = (range){heap.fresh, heap.fresh};
    if (area->start != 0 && end >= area->start && end <= heap.limit) {
        size_t size = whole_pages(area->end) - area->start;
        if (resize_pages(area->start, size, whole_pages(end) - area->start, false, true) != NULL) {
            if (end < area->end) memset((void *)end, 0, smaller(whole_pages(end), area->end) - end);
            area->end = end;
        }
    }
    return (long)area->end;
}

long map_memory(uintptr_t address, size_t size, int flags) {
    if (size == 0) return -EINVAL;
    if (size > heap.limit) return out_of_memory(-ENOMEM);
    size = whole_pages(size);
    if (!(flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))) {
        void *pages = allocate_pages(size, true);
        return pages != NULL ? (long)pages : out_of_memory(-ENOMEM);
    }
    if (address % PAGE != 0) return -EINVAL;
    bool hits_inputs = address < heap.inputs.end && address + size > heap.inputs.start;
    if (address < heap.first || address > heap.limit - size || hits_inputs) return -ENOMEM;
    if (!(flags & MAP_FIXED) && !is_free(address, size)) return -EEXIST;
    return (long)claim(address, size, true);
}

long unmap_memory(uintptr_t address, size_t size) {
    if (is_in_window((void *)address)) return 0;
    if (address % PAGE != 0 || size == 0 || size > heap.limit) return -EINVAL;
    free_pages(address, address + whole_pages(size));
    return 0;
}

long remap_memory(uintptr_t address, size_t size, size_t new_size, int flags) {
    if (address % PAGE != 0 || size == 0 || new_size == 0 || (flags & ~MREMAP_MAYMOVE) != 0) return -EINVAL;
    /* Some libraries find the end of the stack by remapping it until that fails in this way. */
    if (address < heap.first || address >= heap.fresh || size > heap.fresh - address) return -EFAULT;
    bool may_move = flags & MREMAP_MAYMOVE;
    void *pages = new_size <= heap.limit ? resize_pages(address, whole_pages(size), whole_pages(new_size), may_move, true) : NULL;
    if (pages != NULL) return (long)pages;
    return may_move ? out_of_memory(-ENOMEM) : -ENOMEM;
}

/* Allocators count on pages that they have given up reading as zeros. */
long advise_memory(uintptr_t address, size_t size, int advice) {
    if (advice == MADV_DONTNEED && address >= heap.first && address < heap.fresh) {
        memset((void *)address, 0, smaller(whole_pages(size), heap.fresh - address));
    }
    return 0;
}
