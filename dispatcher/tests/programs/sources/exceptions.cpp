// Throws before and after its first input, through destructors.
#include <iostream>
#include <string>

struct Guard {
    ~Guard() { std::cout << "unwound "; }
};

thread_local std::string seen = "seen:";

static void parse(const std::string &word) {
    try {
        Guard guard;
        std::cout << std::stoi(word) * 2 << ' ';
    } catch (const std::logic_error &error) {
        std::cout << error.what() << '\n';
        seen += word;
    }
}

int main() {
    parse("early");
    for (std::string word; std::cin >> word;) word == "throw" ? throw 1 : parse(word);
    std::cout << seen;
}
