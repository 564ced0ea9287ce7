/* The file system: a tree in the heap, with one hash table for the names in all of its folders. */
#include "libos.h"

#include <limits.h>

node *root, *working_folder, *out_folder;

static node **buckets;
static size_t bucket_count, entry_count, last_number;

static node **bucket(const node *folder, const char *name, size_t size) {
    return &buckets[hash_bytes(folder->number, name, size) & (bucket_count - 1)];
}

static void add_to_bucket(node *entry) {
    node **first = bucket(entry->parent, entry->name, entry->name_size);
    entry->next_in_bucket = *first;
    *first = entry;
}

/* Without the memory to grow, the table only gets slower. */
static void grow_table(void) {
    size_t old_count = bucket_count, count = larger(64, 4 * old_count);
    node **old = buckets, **table = allocate(count * sizeof *table);
    if (table == NULL) return;
    buckets = memset(table, 0, count * sizeof *table);
    bucket_count = count;
    for (size_t i = 0; i < old_count; i++) {
        for (node *entry = old[i], *next; entry != NULL; entry = next) {
            next = entry->next_in_bucket;
            add_to_bucket(entry);
        }
    }
    release(old, old_count * sizeof *old);
}

node *child(node *folder, const char *name, size_t size) {
    fill_input(folder);
    node *entry = *bucket(folder, name, size);
    while (entry != NULL && !(entry->parent == folder && entry->name_size == size && memcmp(entry->name, name, size) == 0)) {
        entry = entry->next_in_bucket;
    }
    return entry;
}

static void detach(node *entry) {
    node **link = bucket(entry->parent, entry->name, entry->name_size);
    while (*link != entry) link = &(*link)->next_in_bucket;
    *link = entry->next_in_bucket;
    *(entry->previous != NULL ? &entry->previous->next : &entry->parent->first_child) = entry->next;
    *(entry->next != NULL ? &entry->next->previous : &entry->parent->last_child) = entry->previous;
    if (entry->parent->bookmark == entry) entry->parent->bookmark = entry->previous;
    release(entry->name, entry->name_size);
    entry->parent = NULL;
    entry_count--;
}

/* A folder lists its entries in the order of their arrival. */
long move_node(node *entry, node *folder, const char *name, size_t size) {
    char *copy = allocate(size);
    if (copy == NULL) return out_of_memory(-ENOSPC);
    memcpy(copy, name, size);
    if (entry->parent != NULL) detach(entry);
    if (++entry_count > bucket_count) grow_table();
    entry->name = copy;
    entry->name_size = size;
    entry->parent = folder;
    entry->order = ++last_number;
    entry->next = NULL;
    entry->previous = folder->last_child;
    *(folder->last_child != NULL ? &folder->last_child->next : &folder->first_child) = entry;
    folder->last_child = entry;
    add_to_bucket(entry);
    return 0;
}

node *add_node(node *folder, const char *name, size_t size, uint32_t mode) {
    node *entry = allocate(sizeof *entry);
    if (entry != NULL) *entry = (node){.mode = mode, .number = ++last_number};
    if (entry != NULL && (folder == NULL || move_node(entry, folder, name, size) == 0)) return entry;
    release(entry, sizeof *entry);
    lose_file(folder);
    out_of_memory(0);
    return NULL;
}

static void forget_if_unused(node *entry) {
    if (entry->parent == NULL && entry->opens == 0) {
        if (entry->capacity > 0) release(entry->data, entry->capacity);
        release(entry, sizeof *entry);
    }
}

void remove_node(node *entry) {
    detach(entry);
    forget_if_unused(entry);
}

void close_node(node *entry) {
    entry->opens--;
    forget_if_unused(entry);
}

/* Bytes that are added are zeroed up to `written_from`, where the caller is about to write. */
long set_size(node *file, size_t size, size_t written_from) {
    if (size == 0) {
        if (file->capacity > 0) release(file->data, file->capacity);
        file->data = NULL;
        file->capacity = 0;
        file->is_incomplete = false;
    } else if (size > file->capacity) {
        /* Doubling, then less and less as memory gets tight. */
        char *data = NULL;
        size_t spare = larger(file->capacity, 64);
        while ((data = resize(file->data, file->capacity, size + spare)) == NULL && spare > 0) spare /= 4;
        if (data == NULL) {
            file->is_incomplete = true;
            return out_of_memory(-ENOSPC);
        }
        file->data = data;
        file->capacity = size + spare;
    }
    if (written_from > file->size) memset(file->data + file->size, 0, written_from - file->size);
    file->size = size;
    return 0;
}

/* With `creates`, the folder for a key in /out is made as soon as a path leads through it. */
long resolve(node *start, const char *path, bool creates, place *result) {
    if (*path == '\0') return -ENOENT;
    if (strlen(path) >= PATH_MAX) return -ENAMETOOLONG;
    *result = (place){.found = *path == '/' ? root : start};
    for (;;) {
        result->must_be_folder = *path == '/';
        while (*path == '/') path++;
        if (*path == '\0') break;
        node *folder = result->found;
        uint32_t key;
        if (folder == NULL && creates && result->parent == out_folder && output_folder(result->name, result->name_size, &key) >= 0) {
            folder = add_node(out_folder, result->name, result->name_size, S_IFDIR | 0755);
        }
        if (folder == NULL) return -ENOENT;
        if (!S_ISDIR(folder->mode)) return -ENOTDIR;
        if (folder->parent == NULL && folder != root) return -ENOENT;
        const char *name = path;
        while (*path != '\0' && *path != '/') path++;
        size_t size = (size_t)(path - name);
        if (size > MAX_NAME) return -ENAMETOOLONG;
        if (same(name, size, ".") || same(name, size, "..")) {
            *result = (place){.found = size == 2 && folder != root ? folder->parent : folder};
        } else {
            *result = (place){folder, child(folder, name, size), name, size, false};
        }
    }
    return result->found != NULL && result->must_be_folder && !S_ISDIR(result->found->mode) ? -ENOTDIR : 0;
}

/* The length of the path from `top` down to `entry`, with a slash before each name. Unless `end` is
 * NULL, the path is written so that it ends there. */
size_t path_from(const node *top, const node *entry, char *end) {
    size_t size = 0;
    for (; entry != top && entry != NULL; entry = entry->parent) {
        size += 1 + entry->name_size;
        if (end != NULL) {
            *(end - size) = '/';
            memcpy(end - size + 1, entry->name, entry->name_size);
        }
    }
    return size;
}

static node *ensure(node *folder, const char *name, size_t size, uint32_t mode) {
    node *entry = folder != NULL ? child(folder, name, size) : NULL;
    if (entry == NULL) entry = add_node(folder, name, size, mode);
    if (entry == NULL) end_call(EXIT_OUT_OF_MEMORY);
    return entry;
}

static node *add(node *folder, const char *name, uint32_t mode) { return ensure(folder, name, strlen(name), mode); }

/* The format is defined in `abi/src/archive.rs`. Only its table is read here. */
static void add_archive(const char *archive) {
    const struct {
        size_t magic, count;
        struct {
            size_t path, path_size, data, size, mode, time;
        } files[];
    } *table = (const void *)archive;
    for (size_t i = 0; i < table->count; i++) {
        const char *name = archive + table->files[i].path, *end = name + table->files[i].path_size;
        node *folder = root;
        for (const char *slash; (slash = memchr(name, '/', (size_t)(end - name))) != NULL; name = slash + 1) {
            folder = ensure(folder, name, (size_t)(slash - name), S_IFDIR | 0755);
        }
        node *file = ensure(folder, name, (size_t)(end - name), S_IFREG | 0444);
        file->data = (char *)archive + table->files[i].data;
        file->size = table->files[i].size;
        file->is_read_only = true;
    }
}

static void add_input(node *in, size_t set, const char *suffix, uint32_t mode) {
    char name[MAX_NAME + 1];
    size_t size = strlen(set_name(false, set));
    memcpy(name, set_name(false, set), size);
    memcpy(name + size, suffix, strlen(suffix) + 1);
    node *entry = add(in, name, mode);
    entry->is_unfilled = entry->is_read_only = true;
    entry->set = (uint8_t)set;
}

void plant_tree(void) {
    grow_table();
    root = add(NULL, "", S_IFDIR | 0755);
    working_folder = add(root, "app", S_IFDIR | 0755);
    root->opens = working_folder->opens = 1;
    add(root, "tmp", S_IFDIR | 01777);

    node *dev = add(root, "dev", S_IFDIR | 0555);
    static const char devices[][8] = {"null", "zero", "random", "urandom", "stdin", "stdout", "stderr"};
    static const device kinds[] = {NOTHING, ZEROS, RANDOM, RANDOM, STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_ERROR};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        add(dev, devices[i], (kinds[i] >= STANDARD_INPUT ? S_IFIFO : S_IFCHR) | 0666)->device = kinds[i];
    }

    node *in = add(root, "in", S_IFDIR | 0555);
    for (size_t set = 0; set < manifest.input_count; set++) {
        add_input(in, set, "", S_IFDIR | 0555);
        add_input(in, set, ".index", S_IFREG | 0444);
    }
    dev->is_read_only = in->is_read_only = true;

    out_folder = add(root, "out", S_IFDIR | 0755);
    for (size_t set = 0; set < manifest.output_count; set++) add(out_folder, set_name(true, set), S_IFDIR | 0755);

    for (size_t i = 0; i < MAX_ARCHIVES; i++) {
        if (manifest.archives[i].size > 0) add_archive((const char *)&manifest + manifest.archives[i].start);
    }
}
