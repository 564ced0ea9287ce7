/* Writes requests and reads replies, as abi/src/message.rs encodes them. Replies come from the worker, and are trusted. */
#ifndef DANDELION_MESSAGE_H
#define DANDELION_MESSAGE_H

#include "../include/dandelion.h"

/* While `start` is NULL, writing only counts the bytes. */
typedef struct {
    char *start;
    uint64_t size;
} message_writer;

static inline void write_bytes(message_writer *writer, const void *data, size_t size) {
    if (writer->start != NULL && size > 0) __builtin_memcpy(writer->start + writer->size, data, size);
    writer->size += size;
}

static inline void write_number(message_writer *writer, size_t number) { write_bytes(writer, &(uint32_t){(uint32_t)number}, 4); }

static inline void write_item(message_writer *writer, const dandelion_item *item, bool has_key) {
    const uint32_t header[] = {(uint32_t)item->name_size, (uint32_t)item->size, has_key, item->key};
    write_bytes(writer, header, sizeof header);
    write_bytes(writer, item->name, item->name_size);
    write_bytes(writer, item->data, item->size);
}

/* Each of these takes from the front of `*next`. */
static inline char *read_bytes(char **next, size_t size) { return (*next += size) - size; }

static inline uint32_t read_number(char **next) {
    uint32_t number;
    __builtin_memcpy(&number, read_bytes(next, sizeof number), sizeof number);
    return number;
}

static inline dandelion_item read_item(char **next) {
    dandelion_item item;
    item.name_size = read_number(next);
    item.size = read_number(next);
    read_number(next);
    item.key = read_number(next);
    item.name = read_bytes(next, item.name_size);
    item.data = read_bytes(next, item.size);
    return item;
}

/* Zeroes memory that is about to be freed. Otherwise it would be a part of every later continuation. */
static inline void wipe(void *memory, size_t size) {
    __builtin_memset(memory, 0, size);
    __asm__ volatile("" : : "r"(memory) : "memory");
}

#endif
