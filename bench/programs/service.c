/*
 * Serves the function that it is linked with over HTTP, on the listener that is its standard input.
 * A body is a count of sets. Each set is a count of items, and each item its name and its data, after their lengths.
 */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/uio.h>
#include <unistd.h>

#include "host.h"

enum { MAX_MESSAGE = 1 << 20, EVENTS = 64 };

static uint32_t take(char **at) {
    uint32_t number;
    memcpy(&number, *at, sizeof number);
    *at += sizeof number;
    return number;
}

static void put(char **at, size_t count, const void *bytes) {
    uint32_t number = (uint32_t)count;
    *at = mempcpy(*at, &number, sizeof number);
    if (bytes != NULL) *at = mempcpy(*at, bytes, count);
}

/* Returns the body. The gateway sends each request at once, so it is worth waiting for. */
static char *receive(int socket) {
    static char request[MAX_MESSAGE];
    for (ssize_t size = 0, more; (more = read(socket, request + size, MAX_MESSAGE - 1 - (size_t)size)) > 0;) {
        request[size += more] = '\0';
        char *length = strstr(request, "content-length: "), *body = strstr(request, "\r\n\r\n");
        if (length != NULL && body != NULL && body + 4 + atol(length + 16) <= request + size) return body + 4;
    }
    return NULL;
}

static bool answer(int socket) {
    static char reply[MAX_MESSAGE];
    char *at = receive(socket), *end = reply, head[100];
    if (at == NULL) return false;
    call it = {0};
    current = &it;
    for (uint32_t set = 0, sets = take(&at); set < sets; set++) {
        uint32_t count = take(&at);
        dandelion_item *items = dandelion_alloc(count * sizeof *items);
        it.inputs[set] = (dandelion_set){items, count};
        for (dandelion_item *item = items; item < items + count; item++) {
            item->name_size = take(&at), item->name = at, at += item->name_size;
            item->size = take(&at), item->data = at, at += item->size;
        }
    }
    bool is_ok = make_call(&it, dandelion_main);
    put(&end, MAX_SETS, NULL);
    for (int set = 0; set < MAX_SETS; set++) {
        put(&end, it.outputs[set].count, NULL);
        for (size_t i = 0; i < it.outputs[set].count; i++) {
            dandelion_item item = it.outputs[set].items[i];
            put(&end, item.name_size, item.name), put(&end, item.size, item.data);
        }
    }
    free_call(&it);
    int head_size = sprintf(head, "HTTP/1.1 %s\r\ncontent-length: %td\r\n\r\n", is_ok ? "200 OK" : "422 No", end - reply);
    return writev(socket, (struct iovec[]){{head, (size_t)head_size}, {reply, (size_t)(end - reply)}}, 2) > 0;
}

int main(void) {
    int poll = epoll_create1(0);
    struct epoll_event events[EVENTS];
    epoll_ctl(poll, EPOLL_CTL_ADD, 0, &(struct epoll_event){EPOLLIN, {.fd = 0}});
    for (int count; (count = epoll_wait(poll, events, EVENTS, -1)) >= 0;) {
        for (int i = 0; i < count; i++) {
            int socket = events[i].data.fd;
            if (socket == 0) {
                socket = accept(0, NULL, NULL);
                setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
                epoll_ctl(poll, EPOLL_CTL_ADD, socket, &(struct epoll_event){EPOLLIN, {.fd = socket}});
            } else if (!answer(socket)) {
                close(socket);
            }
        }
    }
}
