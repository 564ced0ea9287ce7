/* Prints the file that its argument names. */
#include <fcntl.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char text[64];
    ssize_t size = read(open(arguments[count - 1], O_RDONLY), text, sizeof text);
    return size < 0 || write(1, text, (size_t)size) != size;
}
