// Seeds a generator in the usual way of C++, and only then looks at its input.
#include <cstdio>
#include <random>

int main() {
    std::random_device device;
    std::mt19937_64 generator(device());
    std::getchar();
    std::printf("%llx %x", static_cast<unsigned long long>(generator()), device());
}
