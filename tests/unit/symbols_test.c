#include "common/macros.h"
#include "daemon/symbols/demangle.h"
#include "daemon/symbols/kernel_symbols.h"
#include "daemon/symbols/ranges.h"
#include "tests/unit/memory_file.h"
#include "tests/unit/unit.h"

static void ranges_match_a_linear_search(void **state)
{
	uint64_t seed = 1;

	for (int round = 0; round < 200; round++) {
		AUTO(ranges_deinit) struct ranges ranges = { 0 };
		uint64_t base = random_next(&seed) >> 1;
		uint32_t count = (uint32_t)random_below(&seed, 60);
		struct range added[60];

		for (uint32_t i = 0; i < count; i++) {
			added[i].start = base + random_below(&seed, 600);
			added[i].end = added[i].start + random_below(&seed, i % 8 ? 20 : 400);
			assert_int_equal(ranges_add(&ranges, added[i].start, added[i].end, i), 0);
		}
		assert_int_equal(ranges_seal(&ranges), 0);
		for (uint64_t address = base - 1; address < base + 1000; address += 3) {
			uint64_t expected = 0;
			uint64_t found = 0;

			for (uint32_t i = 0; i < count; i++)
				expected |= (uint64_t)(added[i].start <= address &&
						       address < added[i].end)
					    << i;
			for (const struct range *range = NULL;
			     (range = ranges_find(&ranges, address, range));)
				found |= UINT64_C(1) << range->value;
			assert_int_equal(found, expected);
		}
	}
}

static void names_are_demangled(void **state)
{
	static const char *const cases[][2] = {
		{ "main", "main" },
		{ "_Zebra", "_Zebra" },
		{ "parse.cold", "parse" },
		{ "parse.constprop.0.isra.0.cold", "parse" },
		{ "parse.llvm.1234", "parse" },
		{ "main.main.func1.2", "main.main.func1.2" },
		{ "example.com/cold.part", "example.com/cold.part" },
		{ "_ZN4shop4Cart3addEi", "shop::Cart::add" },
		{ "_ZNK4shop4Cart4sizeEv.isra.0", "shop::Cart::size" },
		{ "_ZN4shop5tallyIjEET_S1_", "shop::tally<unsigned int>" },
		{ "_Znwm@plt", "operator new@plt" },
		{ "_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write" },
		{ "_ZN3std2rt10lang_start28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE.llvm.7",
		  "std::rt::lang_start::{{closure}}" },
		{ "__GI___libc_write", "__libc_write" },
		{ "_D4shop4cart5totalFlZv", "shop.cart.total" },
		{ "_D4shop5firstFNaNkMPiZPi", "shop.first" },
		{ "_D4shop4Cart4sizeMxFZi.cold", "shop.Cart.size" },
		{ "_D4shop__T5tallyTiZQjFiZi", "shop.tally!(int).tally" },
		{ "_DYNAMIC", "_DYNAMIC" },
		{ "camlShop__total_42", "Shop.total_42" },
		{ "camlShop__Cart.total_42", "Shop.Cart.total_42" },
		{ "camlShop$add_42", "Shop.add_42" },
		{ "camlShop__$2b$2b_7", "Shop.++_7" },
		{ "caml_alloc", "caml_alloc" },
		{ "camlCase", "camlCase" },
		{ "__cart_MOD_total", "cart::total" },
		{ "__cart_MOD_total.constprop.0", "cart::total" },
		{ "__SET_MOD_FLAG", "__SET_MOD_FLAG" },
		{ "_QMcartFtotalPinner", "cart::total::inner" },
		{ "_QQmain", "_QQmain" },
		{ "dgemm_", "dgemm_" },
		{ "_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar" },
	};
	AUTO_BUFFER struct buffer scratch = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(demangle(cases[i][0], &scratch), cases[i][1]);
}

static void a_d_name_that_explodes_stays_mangled(void **state)
{
	AUTO_BUFFER struct buffer scratch = { 0 };
	AUTO_BUFFER struct buffer name = { 0 };

	/* Each parameter maps the type before it to that same type. */
	buffer_put_text(&name, "_D1fFHiiHQeQg");
	for (int i = 0; i < 3; i++)
		buffer_put_text(&name, "HQgQi");
	buffer_put_text(&name, "Zv");
	assert_string_equal(demangle(buffer_string(&name), &scratch), "f");

	name.size -= 2;
	for (int i = 0; i < 60; i++)
		buffer_put_text(&name, "HQgQi");
	buffer_put_text(&name, "Zv");
	assert_string_equal(demangle(buffer_string(&name), &scratch), buffer_string(&name));
}

static void a_name_that_explodes_stays_mangled(void **state)
{
	AUTO_BUFFER struct buffer scratch = { 0 };
	AUTO_BUFFER struct buffer name = { 0 };

	/* Each argument is a pair of the one before. */
	buffer_put_text(&name, "_Z1fI1pIiiE");
	for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *digit; digit++)
		buffer_printf(&name, "S0_IS%c_S%c_E", *digit, *digit);
	buffer_put_text(&name, "Evv");

	const char *mangled = buffer_string(&name);

	assert_string_equal(demangle(mangled, &scratch), mangled);
}

static struct kernel_symbols *read_kernel(const char *kallsyms, const char *modules)
{
	AUTO_CLOSE int kallsyms_fd = memory_file(kallsyms, strlen(kallsyms));
	AUTO_CLOSE int modules_fd = memory_file(modules, strlen(modules));
	struct kernel_symbols *symbols;

	assert_int_equal(kernel_symbols_create(kallsyms_fd, modules_fd, -1, &symbols), 0);
	return symbols;
}

static void kernel_addresses_stay_within_their_functions(void **state)
{
	static const struct {
		uint64_t address;
		const char *name;
		const char *module;
	} cases[] = {
		{ 0xffffffff80ffffff },
		{ 0xffffffff81000000, "startup_64", "kernel" },
		{ 0xffffffff81000120, "memcpy", "kernel" },
		{ 0xffffffff81000200 },
		{ 0xffffffff82000010 },
		{ 0xffffffffc0000050, "ext4_read", "ext4" },
		{ 0xffffffffc0001fff, "ext4_write", "ext4" },
		{ 0xffffffffc0002000 },
		{ 0xffffffffc0100010 },
		{ 0xffffffffc0200000 },
	};
	struct kernel_symbols *symbols =
		read_kernel("ffffffff81000000 T _stext\n"
			    "ffffffff81000000 T startup_64\n"
			    "ffffffff81000100 T __memcpy\n"
			    "ffffffff81000100 W memcpy\n"
			    "ffffffff81000200 T _etext\n"
			    "not a symbol\n"
			    "ffffffff82000000 D jiffies\n"
			    "ffffffffc0000100 t ext4_write\t[ext4]\n"
			    "ffffffffc0000040 t ext4_read\t[ext4]\n"
			    "ffffffffc0100000 t bpf_prog_12_sample\t[bpf]\n",
			    "ext4 8192 1 - Live 0xffffffffc0000000 (E)\n");
	struct kernel_function found;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(kernel_symbols_find(symbols, cases[i].address, &found),
				 cases[i].name != NULL);
		if (cases[i].name) {
			assert_string_equal(found.function.name, cases[i].name);
			assert_string_equal(found.module, cases[i].module);
		}
	}
	kernel_symbols_destroy(symbols);
}

static void hidden_kernel_addresses_give_no_names(void **state)
{
	struct kernel_symbols *symbols = read_kernel("0000000000000000 T startup_64\n"
						     "0000000000000000 T memcpy\n",
						     "ext4 8192 1 - Live 0x0000000000000000\n");
	struct kernel_function found;

	assert_false(kernel_symbols_find(symbols, 0, &found));
	assert_false(kernel_symbols_find(symbols, 0xffffffff81000000, &found));
	kernel_symbols_destroy(symbols);
}

static void only_a_function_at_zero_ends_the_reading_of_kallsyms(void **state)
{
	static const char *const lists[] = {
		"0000000000000000 A fixed_percpu_data\n"
		"ffffffff81000000 T memcpy\n",
		"0000000000000000 T startup_64\n"
		"ffffffff81000000 T memcpy\n",
	};
	struct kernel_function found;

	for (size_t is_hidden = 0; is_hidden < ARRAY_SIZE(lists); is_hidden++) {
		struct kernel_symbols *symbols = read_kernel(lists[is_hidden], "");

		assert_int_equal(kernel_symbols_find(symbols, 0xffffffff81000000, &found),
				 !is_hidden);
		kernel_symbols_destroy(symbols);
	}
}

UNIT_MAIN(cmocka_unit_test(ranges_match_a_linear_search), cmocka_unit_test(names_are_demangled),
	  cmocka_unit_test(a_name_that_explodes_stays_mangled),
	  cmocka_unit_test(a_d_name_that_explodes_stays_mangled),
	  cmocka_unit_test(kernel_addresses_stay_within_their_functions),
	  cmocka_unit_test(only_a_function_at_zero_ends_the_reading_of_kallsyms),
	  cmocka_unit_test(hidden_kernel_addresses_give_no_names))
