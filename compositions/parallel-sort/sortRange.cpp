// sortRange: prints the numbers of standard input, least first.
#include "numbers.hpp"

int main() {
    return run([] {
        Numbers numbers = read_numbers(std::cin);
        std::sort(numbers.begin(), numbers.end());
        write_numbers(std::cout, numbers);
    });
}
