/* The system calls that take a path. There are no links, and one user. */
#include "libos.h"

#include <unistd.h>

enum { NO_REPLACE = 1, BLOCK = 64 << 10 };

static long find(int folder, const char *path, bool creates, place *result) {
    node *start = folder == AT_FDCWD || *path == '/' ? working_folder : node_of(folder);
    return start != NULL ? resolve(start, path, creates, result) : -EBADF;
}

long look_up(int folder, const char *path, int flags, node **found) {
    place where = {.found = folder == AT_FDCWD ? working_folder : node_of(folder)};
    bool is_empty = (flags & AT_EMPTY_PATH) && (path == NULL || *path == '\0');
    long error = is_empty ? 0 : find(folder, path, false, &where);
    *found = where.found;
    return error < 0 ? error : where.found != NULL ? 0 : is_empty ? -EBADF : -ENOENT;
}

/* /out holds only the folders of output sets, so that nothing written there is lost in silence. */
static long check_new(const place *where, uint32_t mode) {
    uint32_t key;
    if (where->parent->is_read_only) return -EROFS;
    if (where->parent == out_folder && !(S_ISDIR(mode) && output_folder(where->name, where->name_size, &key) >= 0)) {
        say("dandelion: /out holds only a folder for each of the function's `outputs`, as /out/SET or /out/SET@KEY\n");
        return -EACCES;
    }
    return 0;
}

static long create(place *where, uint32_t mode) {
    long error = check_new(where, mode);
    if (error < 0) return error;
    where->found = add_node(where->parent, where->name, where->name_size, mode);
    return where->found != NULL ? 0 : -ENOSPC;
}

long open_path(int folder, const char *path, int flags, uint32_t mode) {
    if ((flags & O_TMPFILE) == O_TMPFILE) return -EOPNOTSUPP;
    place where;
    long error = find(folder, path, flags & O_CREAT, &where);
    if (error < 0) return error;
    if (where.found == NULL) {
        error = !(flags & O_CREAT) ? -ENOENT : where.must_be_folder ? -EISDIR : create(&where, S_IFREG | (mode & 07755));
        if (error < 0) return error;
    } else if ((flags & O_CREAT) && (flags & O_EXCL)) {
        return -EEXIST;
    }
    node *entry = where.found;
    bool writes = (flags & O_ACCMODE) != O_RDONLY;
    if (S_ISDIR(entry->mode) && (writes || (flags & O_CREAT))) return -EISDIR;
    if (!S_ISDIR(entry->mode) && (flags & O_DIRECTORY)) return -ENOTDIR;
    if (writes && entry->is_read_only) return -EROFS;
    long descriptor = open_node(entry, flags);
    if (descriptor >= 0 && writes && (flags & O_TRUNC)) set_size(entry, 0, 0);
    if (descriptor == -ENOMEM && writes) entry->is_incomplete = true;
    return descriptor;
}

long describe(int folder, const char *path, struct stat *status, int flags) {
    node *entry;
    long error = look_up(folder, path, flags, &entry);
    if (error < 0) return error;
    if (S_ISREG(entry->mode)) fill_input(entry);
    *status = (struct stat){
        .st_dev = 1,
        .st_ino = entry->number,
        .st_nlink = entry->parent != NULL || entry == root,
        .st_mode = entry->mode,
        .st_uid = USER_ID,
        .st_gid = USER_ID,
        .st_size = (off_t)entry->size,
        .st_blksize = BLOCK,
        .st_blocks = (blkcnt_t)(whole_pages(entry->size) / 512),
        .st_atim.tv_sec = YEAR_2000,
        .st_mtim.tv_sec = YEAR_2000,
        .st_ctim.tv_sec = YEAR_2000,
    };
    return 0;
}

long check_access(int folder, const char *path, int mode) {
    node *entry;
    long error = look_up(folder, path, 0, &entry);
    if (error < 0) return error;
    if ((mode & W_OK) && entry->is_read_only) return -EROFS;
    return (mode & X_OK) && !(entry->mode & S_IXUSR) ? -EACCES : 0;
}

long change_mode(int folder, const char *path, uint32_t mode, int flags) {
    node *entry;
    long error = look_up(folder, path, flags, &entry);
    if (error < 0 || entry->is_read_only) return error < 0 ? error : -EROFS;
    entry->mode = (entry->mode & S_IFMT) | (mode & 07777);
    return 0;
}

long make_folder(int folder, const char *path, uint32_t mode) {
    place where;
    long error = find(folder, path, true, &where);
    return error < 0 ? error : where.found != NULL ? -EEXIST : create(&where, S_IFDIR | (mode & 07755));
}

static long check_movable(const place *where) {
    if (where->found == NULL) return -ENOENT;
    if (where->parent == NULL || where->found == out_folder) return -EBUSY;
    return where->found->is_read_only || where->parent->is_read_only ? -EROFS : 0;
}

static long check_removable(const place *where, bool is_folder) {
    long error = check_movable(where);
    if (error < 0) return error;
    if (is_folder != S_ISDIR(where->found->mode)) return is_folder ? -ENOTDIR : -EISDIR;
    return where->found->first_child != NULL ? -ENOTEMPTY : 0;
}

long remove_path(int folder, const char *path, int flags) {
    place where;
    long error = find(folder, path, false, &where);
    if (error == 0) error = check_removable(&where, flags & AT_REMOVEDIR);
    if (error == 0) remove_node(where.found);
    return error;
}

/* Whether a folder holds any of the function's own files, which cannot become outputs as they lie. */
static bool holds_read_only(const node *folder) {
    for (const node *entry = folder->first_child; entry != NULL; entry = entry->next) {
        if (entry->is_read_only || holds_read_only(entry)) return true;
    }
    return false;
}

long rename_path(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
    if ((flags & ~(unsigned)NO_REPLACE) != 0) return -EINVAL;
    place source, target;
    long error = find(from_folder, from, false, &source);
    if (error == 0) error = check_movable(&source);
    if (error == 0) error = find(to_folder, to, true, &target);
    if (error < 0) return error;
    node *entry = source.found;
    if (target.found != NULL && (flags & NO_REPLACE)) return -EEXIST;
    if (target.must_be_folder && !S_ISDIR(entry->mode)) return -ENOTDIR;
    if (target.found == entry) return 0;
    if (holds_read_only(entry)) return -EXDEV;
    for (node *above = target.parent; above != NULL; above = above->parent) {
        if (above == entry) return -EINVAL;
    }
    error = target.found != NULL ? check_removable(&target, S_ISDIR(entry->mode)) : check_new(&target, entry->mode);
    if (error == 0) error = move_node(entry, target.parent, target.name, target.name_size);
    if (error == 0 && target.found != NULL) remove_node(target.found);
    return error;
}

long change_folder(int folder, const char *path, int flags) {
    node *entry;
    long error = look_up(folder, path, flags, &entry);
    if (error < 0 || !S_ISDIR(entry->mode)) return error < 0 ? error : -ENOTDIR;
    entry->opens++;
    close_node(working_folder);
    working_folder = entry;
    return 0;
}

long current_folder(char *buffer, size_t size) {
    if (working_folder->parent == NULL && working_folder != root) return -ENOENT;
    size_t length = larger(1, path_from(root, working_folder, NULL));
    if (length >= size) return -ERANGE;
    buffer[0] = '/';
    path_from(root, working_folder, buffer + length);
    buffer[length] = '\0';
    return (long)length + 1;
}
