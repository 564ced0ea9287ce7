// Lists of numbers as text, and a wrapper for `main` that reports exceptions.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

using Numbers = std::vector<std::int64_t>;

// Reads one word in every `step`, to the end of the stream.
inline Numbers read_numbers(std::istream &in, std::size_t step = 1) {
    Numbers numbers;
    std::string word;
    for (std::size_t position = 0; in >> word; position++) {
        if (position % step != 0) continue;
        const char *end = word.data() + word.size();
        auto [rest, error] = std::from_chars(word.data(), end, numbers.emplace_back());
        if (error != std::errc() || rest != end) throw std::invalid_argument("`" + word + "` is not a 64-bit whole number");
    }
    if (!in.eof()) throw std::runtime_error("cannot read the numbers");
    return numbers;
}

inline void write_numbers(std::ostream &out, const Numbers &numbers) {
    for (auto number : numbers) out << number << '\n';
    if (!out.flush()) throw std::runtime_error("cannot write the numbers");
}

// Runs `work`, and returns the exit code.
template <typename Work> int run(Work work) try {
    std::ios::sync_with_stdio(false);
    work();
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 2;
}
