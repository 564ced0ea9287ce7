// scatter IN OUT: distributes the numbers of standard input to OUT@RANGE/numbers, by the bounds in IN's one file.
#include <filesystem>
#include <fstream>

#include "numbers.hpp"

namespace fs = std::filesystem;

int main(int argc, char **argv) {
    return run([&] {
        if (argc != 3) throw std::invalid_argument("usage: scatter IN OUT");
        fs::directory_iterator files(argv[1]);
        if (files == fs::end(files)) throw std::invalid_argument("there is no file of bounds");
        std::ifstream file(files->path());
        const Numbers bounds = read_numbers(file);

        std::vector<Numbers> ranges(bounds.size() + 1);
        for (auto number : read_numbers(std::cin)) {
            ranges[std::upper_bound(bounds.begin(), bounds.end(), number) - bounds.begin()].push_back(number);
        }
        for (std::size_t key = 0; key < ranges.size(); key++) {
            if (ranges[key].empty()) continue;
            const fs::path folder = argv[2] + ("@" + std::to_string(key));
            fs::create_directory(folder);
            std::ofstream piece(folder / "numbers");
            write_numbers(piece, ranges[key]);
        }
    });
}
