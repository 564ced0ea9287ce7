/* Open files. The three standard streams behave as pipes, so that a look at them touches no input. */
#include "libos.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
    node *node;
    size_t position; /* in a folder: 0, 1 and 2 around the dots, then 2 + the order of the last entry */
    size_t newest;   /* in a folder: the order of its last entry when the listing began */
    int flags;
    uint32_t users;
} open_file;

static open_file *table[MAX_DESCRIPTORS];

static open_file *file_of(int descriptor) { return descriptor >= 0 && descriptor < MAX_DESCRIPTORS ? table[descriptor] : NULL; }

node *node_of(int descriptor) { return file_of(descriptor) != NULL ? table[descriptor]->node : NULL; }

static long lowest_free(int descriptor) {
    while (descriptor < MAX_DESCRIPTORS && table[descriptor] != NULL) descriptor++;
    return descriptor < MAX_DESCRIPTORS ? descriptor : -EMFILE;
}

long open_node(node *entry, int flags) {
    long descriptor = lowest_free(0);
    if (descriptor < 0) return descriptor;
    open_file *file = allocate(sizeof *file);
    if (file == NULL) return out_of_memory(-ENOMEM);
    *file = (open_file){entry, 0, 0, flags & (O_ACCMODE | O_APPEND | O_NONBLOCK), 1};
    entry->opens++;
    table[descriptor] = file;
    return descriptor;
}

void open_standard_streams(void) {
    open_path(AT_FDCWD, "/dev/stdin", O_RDONLY, 0);
    open_path(AT_FDCWD, "/dev/stdout", O_WRONLY, 0);
    open_path(AT_FDCWD, "/dev/stderr", O_WRONLY, 0);
}

long close_descriptor(int descriptor) {
    open_file *file = file_of(descriptor);
    if (file == NULL) return -EBADF;
    table[descriptor] = NULL;
    if (--file->users == 0) {
        close_node(file->node);
        release(file, sizeof *file);
    }
    return 0;
}

long duplicate(int descriptor, int lowest, bool exactly) {
    open_file *file = file_of(descriptor);
    if (file == NULL) return -EBADF;
    if (lowest < 0 || lowest >= MAX_DESCRIPTORS) return exactly ? -EBADF : -EINVAL;
    long copy = exactly ? lowest : lowest_free(lowest);
    if (copy < 0) return copy;
    file->users++;
    close_descriptor((int)copy);
    table[copy] = file;
    return copy;
}

/* With no exec and no other process, descriptor flags and locks mean nothing. */
long control(int descriptor, int command, long argument) {
    open_file *file = file_of(descriptor);
    if (file == NULL) return -EBADF;
    switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC: return duplicate(descriptor, (int)argument, false);
    case F_GETFD: return descriptor > 2 ? FD_CLOEXEC : 0;
    case F_GETFL: return file->flags;
    case F_SETFL: file->flags = (file->flags & O_ACCMODE) | ((int)argument & (O_APPEND | O_NONBLOCK)); return 0;
    case F_GETLK: ((struct flock *)argument)->l_type = F_UNLCK; return 0;
    case F_SETFD:
    case F_SETLK:
    case F_SETLKW: return 0;
    default: return -EINVAL;
    }
}

static long read_node(node *entry, char *buffer, size_t size, size_t position) {
    switch (entry->device) {
    case STANDARD_INPUT: return (long)read_standard_input(buffer, size);
    case ZEROS: memset(buffer, 0, size); return (long)size;
    case RANDOM: random_bytes(buffer, size); return (long)size;
    case PLAIN:
        if (S_ISDIR(entry->mode)) return -EISDIR;
        fill_input(entry);
        size = position < entry->size ? smaller(size, entry->size - position) : 0;
        memcpy(buffer, entry->data + position, size);
        return (long)size;
    default: return 0;
    }
}

static long write_node(node *entry, const char *data, size_t size, size_t position) {
    if (size == 0) return 0;
    if (entry->device == STANDARD_OUTPUT) return write_standard_output(data, size);
    if (entry->device == STANDARD_ERROR) dandelion_log_bytes(data, size);
    if (entry->device == PLAIN) {
        long error = position + size > entry->size ? set_size(entry, position + size, position) : 0;
        if (error < 0) return error;
        memcpy(entry->data + position, data, size);
    }
    return (long)size;
}

/* Every kind of read and write. A position of -1 is the file's own. */
long transfer(int descriptor, bool writes, const struct iovec *parts, size_t count, long position) {
    open_file *file = file_of(descriptor);
    if (file == NULL || (file->flags & O_ACCMODE) == (writes ? O_RDONLY : O_WRONLY)) return -EBADF;
    node *entry = file->node;
    if (position < -1) return -EINVAL;
    if (position >= 0 && S_ISFIFO(entry->mode)) return -ESPIPE;
    size_t start = writes && (file->flags & O_APPEND) ? entry->size : position < 0 ? file->position : (size_t)position, done = 0;
    for (size_t i = 0; i < count; i++) {
        size_t size = smaller(parts[i].iov_len, INT32_MAX);
        long part = writes ? write_node(entry, parts[i].iov_base, size, start + done) : read_node(entry, parts[i].iov_base, size, start + done);
        if (part < 0 && done == 0) return part;
        if (part > 0) done += (size_t)part;
        if (part != (long)parts[i].iov_len) break;
    }
    if (position < 0 && done > 0 && entry->device == PLAIN) file->position = start + done;
    return (long)done;
}

long seek(int descriptor, long offset, int whence) {
    open_file *file = file_of(descriptor);
    if (file == NULL) return -EBADF;
    if (S_ISFIFO(file->node->mode)) return -ESPIPE;
    if (whence < SEEK_SET || whence > SEEK_END) return -EINVAL;
    if (whence == SEEK_END) fill_input(file->node);
    size_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? file->position : file->node->size;
    if (__builtin_add_overflow(offset, base, &offset) || offset < 0) return -EINVAL;
    file->position = (size_t)offset;
    return offset;
}

long truncate_descriptor(int descriptor, long size, bool only_grows) {
    open_file *file = file_of(descriptor);
    if (file == NULL) return -EBADF;
    if (size < 0 || !S_ISREG(file->node->mode) || (file->flags & O_ACCMODE) == O_RDONLY) return -EINVAL;
    return only_grows && (size_t)size <= file->node->size ? 0 : set_size(file->node, (size_t)size, (size_t)size);
}

/* Goes by the entries' order and not by a pointer, since entries may be removed meanwhile. */
long list_folder(int descriptor, char *buffer, size_t size) {
    struct record {
        uint64_t number, next;
        uint16_t size;
        uint8_t type;
        char name[];
    };
    open_file *file = file_of(descriptor);
    if (file == NULL) return -EBADF;
    node *folder = file->node;
    if (!S_ISDIR(folder->mode)) return -ENOTDIR;
    fill_input(folder);
    /* What arrives later is left out, or a loop that renames or copies each entry would never end. */
    if (file->position == 0 || file->newest == 0) file->newest = folder->last_child != NULL ? folder->last_child->order : folder->number;
    node *next = folder->bookmark != NULL && 2 + folder->bookmark->order <= file->position ? folder->bookmark : folder->first_child;
    while (next != NULL && 2 + next->order <= file->position) next = next->next;
    size_t done = 0;
    for (bool is_dot; (is_dot = file->position < 2) || (next != NULL && next->order <= file->newest);) {
        node *entry = !is_dot ? next : file->position == 1 && folder->parent != NULL ? folder->parent : folder;
        size_t name_size = is_dot ? 1 + file->position : entry->name_size;
        size_t length = (offsetof(struct record, name) + name_size + 8) & -(size_t)8;
        if (length > size - done) return done > 0 ? (long)done : -EINVAL;
        file->position = is_dot ? file->position + 1 : 2 + entry->order;
        struct record *record = memset(buffer + done, 0, length);
        record->number = entry->number;
        record->next = file->position;
        record->size = (uint16_t)length;
        record->type = (uint8_t)((entry->mode & S_IFMT) >> 12);
        memcpy(record->name, is_dot ? ".." : entry->name, name_size);
        done += length;
        if (!is_dot) folder->bookmark = next, next = next->next;
    }
    return (long)done;
}

/* A mapping is a copy, unless it is a read-only view of a large input or file of the function's own. */
long map_file(uintptr_t address, size_t size, int rights, int flags, int descriptor, size_t offset) {
    node *entry = node_of(descriptor);
    if (entry == NULL) return -EBADF;
    if (offset % PAGE != 0) return -EINVAL;
    if (entry->device == ZEROS) return map_memory(address, size, flags);
    if (!S_ISREG(entry->mode) || ((rights & PROT_WRITE) && (flags & MAP_SHARED))) return -ENODEV;
    fill_input(entry);
    bool is_file = entry->data > platform.heap_end || is_in_window(entry->data);
    bool is_mapped = is_file && (uintptr_t)entry->data % PAGE == 0 && entry->size >= 16 * PAGE;
    bool is_inside = offset < entry->size && size > 0 && size <= whole_pages(entry->size) - offset;
    if (is_mapped && is_inside && !(rights & PROT_WRITE) && !(flags & MAP_FIXED)) return (long)(entry->data + offset);
    long pages = map_memory(address, size, flags);
    if (pages >= 0) read_node(entry, (char *)pages, whole_pages(size), offset);
    return pages;
}

/* Nothing ever has to wait. */
long poll_descriptors(struct pollfd *entries, size_t count) {
    long ready = 0;
    for (struct pollfd *entry = entries; entry < entries + count; entry++) {
        entry->revents = (short)(entry->fd < 0 ? 0 : file_of(entry->fd) == NULL ? POLLNVAL : entry->events & (POLLIN | POLLOUT));
        ready += entry->revents != 0;
    }
    return ready;
}
