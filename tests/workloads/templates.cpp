// templates MILLISECONDS: burns CPU time in heavily inlined C++.
#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <map>
#include <vector>

namespace shop
{
namespace
{
struct Ledger {
	std::map<unsigned, unsigned> totals;

	__attribute__((always_inline)) void add(unsigned key)
	{
		totals[key % 512] += key;
	}
};
} // namespace

template <typename Number> __attribute__((noinline)) Number tally(std::vector<Number> &numbers)
{
	Ledger ledger;

	for (Number &number : numbers)
		ledger.add(number = number * 1664525 + 1013904223);
	std::sort(numbers.begin(), numbers.end(),
		  [](Number a, Number b) { return a % 977 < b % 977; });
	return ledger.totals.size();
}
} // namespace shop

// The linker discards this with --gc-sections, and leaves its debug data behind.
unsigned long unused(std::vector<unsigned long> &numbers)
{
	return shop::tally(numbers);
}

int main(int, char **argv)
{
	std::vector<unsigned> numbers(4096);
	unsigned total = 0;

	for (unsigned &number : numbers)
		number = total++;
	while (clock() < atol(argv[1]) * (CLOCKS_PER_SEC / 1000))
		total += shop::tally(numbers);
	return !total;
}
