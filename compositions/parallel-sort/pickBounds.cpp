// pickBounds: prints the values that cut the numbers of standard input into ranges of about equal size.
#include "numbers.hpp"

constexpr std::size_t ranges = 8, sampling_step = 61;

int main() {
    return run([] {
        Numbers sample = read_numbers(std::cin, sampling_step), bounds;
        std::sort(sample.begin(), sample.end());
        for (std::size_t range = 1; range < ranges && !sample.empty(); range++) {
            bounds.push_back(sample[range * sample.size() / ranges]);
        }
        write_numbers(std::cout, bounds);
    });
}
