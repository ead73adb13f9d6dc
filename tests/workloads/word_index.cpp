// Usage: word_index SECONDS [THREADS]. Everyday C++, nearly all of it inlined from templates.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

namespace words
{
using List = std::vector<std::string>;

static List invent(std::mt19937 &random)
{
	std::geometric_distribution<int> length(0.2), letter(0.15);
	List list(2000);

	for (auto &word : list)
		std::generate_n(std::back_inserter(word), 1 + length(random),
				[&] { return char('a' + letter(random) % 26); });
	return list;
}

template <typename Table> static size_t count(const List &list)
{
	Table table;

	for (const auto &word : list)
		table[word].push_back(&word);
	return std::accumulate(table.begin(), table.end(), size_t(0),
			       [](size_t sum, auto &entry) { return sum + entry.second.size(); });
}

static size_t rank(List list)
{
	std::stable_sort(list.begin(), list.end(), [](auto &a, auto &b) {
		return std::make_tuple(a.size(), std::cref(a).get()) <
		       std::make_tuple(b.size(), std::cref(b).get());
	});
	return std::unique(list.begin(), list.end()) - list.begin();
}

static void work(double seconds)
{
	using Places = std::vector<const std::string *>;
	const std::function<size_t(const List &)> passes[] = {
		count<std::map<std::string, Places>>,
		count<std::unordered_map<std::string, Places>>,
		rank,
		[](const List &list) {
			return std::count_if(list.begin(), list.end(), [](auto word) {
				return std::next_permutation(word.begin(), word.end());
			});
		},
	};
	std::mt19937 random(1);
	volatile size_t total = 0;

	while (std::clock() < seconds * CLOCKS_PER_SEC) {
		List list = invent(random);

		for (auto &pass : passes)
			total = total + pass(list);
	}
}
} // namespace words

int main(int argc, char **argv)
{
	double seconds = argc > 1 ? std::atof(argv[1]) : 1;
	std::vector<std::thread> others;

	for (int i = 1; argc > 2 && i < std::atoi(argv[2]); i++)
		others.emplace_back(words::work, seconds);
	words::work(seconds);
	for (auto &thread : others)
		thread.join();
}
