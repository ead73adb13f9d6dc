#include "daemon/symbols/kernel_symbols.h"

#include <ctype.h>
#include <linux/bpf.h>
#include <sys/syscall.h>

#include "common/buffer.h"
#include "common/interner.h"
#include "daemon/symbols/ranges.h"
#include "daemon/symbols/text_fields.h"
#include "daemon/wire/kernel_query.h"

#define BATCH_BYTES (64 * KIB)
#define KERNEL_MODULE 1 /* the first id */
#define ENOUGH 1        /* from the parser of a line: read no further */

/* kallsyms gives no sizes. This bounds code that belongs to no listed module. */
#define MAX_LOOSE_FUNCTION_BYTES (4 * KIB)
#define LATE_MODULE_MARGIN_BYTES (64 * MIB)

struct kernel_symbol {
	uint64_t address;
	uint32_t name; /* an offset in @names; 0 if it only ends the function before it */
	uint32_t module;
};

struct module {
	uint64_t address;
	uint64_t size; /* 0 if /proc/modules does not list it */
};

struct kernel_symbols {
	VECTOR(struct kernel_symbol) symbols;
	struct buffer names;
	struct interner module_names;
	VECTOR(struct module) modules; /* by id */

	int namer_fd; /* or -1; with it, @symbols end at the kernel's first function */
	struct kernel_query query;
};

static int add_module(struct kernel_symbols *symbols, struct cursor name, uint32_t *ret_id)
{
	int added = interner_add(&symbols->module_names, name.at, cursor_left(&name), ret_id);

	return added > 0 ? vector_resize(&symbols->modules, (size_t)*ret_id + 1) : added;
}

static bool starts_with(struct cursor text, const char *prefix)
{
	return cursor_left(&text) >= strlen(prefix) && memcmp(text.at, prefix, strlen(prefix)) == 0;
}

static bool ends_with(struct cursor text, const char *suffix)
{
	return cursor_left(&text) >= strlen(suffix) &&
	       memcmp(text.end - strlen(suffix), suffix, strlen(suffix)) == 0;
}

/* The linker's marks around sections, and the padding before each function, are typed as code. */
static bool is_function(uint8_t type, struct cursor name)
{
	if (((type | 0x20) != 't' && (type | 0x20) != 'w') || !cursor_left(&name))
		return false;
	if (name.at[0] != '_')
		return name.at[0] != '$';
	return !starts_with(name, "__pfx_") && !ends_with(name, "_text_start") &&
	       !ends_with(name, "_text_end") && !starts_with(name, "_etext") &&
	       !starts_with(name, "_einittext") && !starts_with(name, "_stext") &&
	       !starts_with(name, "_text");
}

/* "ffffffffc0a01000 t name\t[module]" */
static int parse_symbol(struct kernel_symbols *symbols, struct cursor line)
{
	struct kernel_symbol symbol = { .address = cursor_hex(&line), .module = KERNEL_MODULE };
	uint8_t type = cursor_u8(&line);

	cursor_skip_blanks(&line);

	struct cursor name = cursor_until(&line, '\t');

	if (line.failed)
		return 0;
	/* A reader who may not see addresses gets zeros, and the kernel is slow to list them. */
	if (!symbol.address)
		return is_function(type, name) && !symbols->symbols.count ? ENOUGH : 0;
	if (cursor_u8(&line) == '[' &&
	    add_module(symbols, cursor_until(&line, ']'), &symbol.module))
		return -ENOMEM;
	if (is_function(type, name)) {
		symbol.name = (uint32_t)symbols->names.size;
		buffer_put(&symbols->names, name.at, cursor_left(&name));
		buffer_put_u8(&symbols->names, '\0');
	} else if (starts_with(name, "__pfx_")) {
		return 0; /* never run, and half of all symbols */
	}
	if (vector_push(&symbols->symbols, symbol))
		return -ENOMEM;
	return symbol.name && symbols->namer_fd >= 0 ? ENOUGH : 0;
}

/* "name 16384 0 - Live 0xffffffffc0a00000" */
static int parse_module(struct kernel_symbols *symbols, struct cursor line)
{
	struct cursor name = cursor_until(&line, ' ');
	struct cursor size = cursor_until(&line, ' ');
	struct module module = { 0 };
	uint32_t id;

	while (cursor_left(&size))
		module.size = module.size * 10 + cursor_u8(&size) - '0';
	for (int field = 0; field < 3; field++)
		cursor_until(&line, ' ');
	module.address = cursor_hex(&line);
	if (line.failed || !module.address)
		return 0;
	if (add_module(symbols, name, &id))
		return -ENOMEM;
	symbols->modules.items[id] = module;
	return 0;
}

static int parse_lines(struct kernel_symbols *symbols, int fd,
		       int (*parse)(struct kernel_symbols *, struct cursor))
{
	AUTO_BUFFER struct buffer text = { 0 };

	for (off_t offset = 0;;) {
		uint8_t *room = buffer_reserve(&text, BATCH_BYTES);
		if (!room)
			return -ENOMEM;

		ssize_t count = TEMP_FAILURE_RETRY(pread(fd, room, BATCH_BYTES, offset));
		if (count <= 0)
			return count ? -errno : 0;
		offset += count;
		text.size += (size_t)count;

		const uint8_t *last = memrchr(room, '\n', (size_t)count);
		size_t whole = last ? (size_t)(last - text.data) + 1 : 0;

		for (struct cursor lines = cursor_over(text.data, whole); cursor_left(&lines);) {
			int result = parse(symbols, cursor_until(&lines, '\n'));

			if (result)
				return MIN(result, 0);
		}
		buffer_drop_front(&text, whole);
	}
}

static int load(struct kernel_symbols *symbols, int kallsyms_fd, int modules_fd)
{
	uint32_t id;

	buffer_put_u8(&symbols->names, '\0');

	int error = add_module(symbols, cursor_over("kernel", strlen("kernel")), &id);
	if (!error && modules_fd >= 0)
		error = parse_lines(symbols, modules_fd, parse_module);
	if (!error)
		error = parse_lines(symbols, kallsyms_fd, parse_symbol);
	if (error || buffer_status(&symbols->names) || sort_by_address(&symbols->symbols))
		return error ?: -ENOMEM;

	vector_for_each(symbol, &symbols->symbols) {
		struct module *module = &symbols->modules.items[symbol->module];

		if (symbol->name && !module->address)
			module->address = symbol->address;
	}
	return 0;
}

static bool ask_kernel(int namer_fd, struct kernel_query *query)
{
	union bpf_attr run;

	memset(&run, 0, sizeof(run));
	run.test.prog_fd = (uint32_t)namer_fd;
	run.test.ctx_in = (uintptr_t)query;
	run.test.ctx_size_in = sizeof(*query);
	return namer_fd >= 0 && !syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run));
}

int kernel_symbols_create(int kallsyms_fd, int modules_fd, int namer_fd,
			  struct kernel_symbols **ret)
{
	struct kernel_symbols *symbols = calloc(1, sizeof(*symbols));

	if (!symbols)
		return -ENOMEM;
	/* A security module may forbid it. */
	symbols->namer_fd = ask_kernel(namer_fd, &symbols->query) ? namer_fd : -1;

	int error = load(symbols, kallsyms_fd, modules_fd);

	if (error)
		kernel_symbols_destroy(symbols);
	else
		*ret = symbols;
	return error;
}

void kernel_symbols_destroy(struct kernel_symbols *symbols)
{
	if (!symbols)
		return;
	vector_deinit(&symbols->symbols);
	buffer_deinit(&symbols->names);
	interner_deinit(&symbols->module_names);
	vector_deinit(&symbols->modules);
	free(symbols);
}

static const char *name_of(const struct kernel_symbols *symbols, const struct kernel_symbol *symbol)
{
	return (const char *)symbols->names.data + symbol->name;
}

/* Of the symbols that share the address of @last, the first with the fewest leading underscores. */
static const struct kernel_symbol *best_alias(const struct kernel_symbols *symbols, size_t last)
{
	const struct kernel_symbol *items = symbols->symbols.items;
	const struct kernel_symbol *best = NULL;

	for (size_t i = last + 1; i-- > 0 && items[i].address == items[last].address;)
		if (items[i].name && (!best || strspn(name_of(symbols, &items[i]), "_") <=
						       strspn(name_of(symbols, best), "_")))
			best = &items[i];
	return best;
}

static uint64_t function_size(const struct kernel_symbols *symbols,
			      const struct kernel_symbol *symbol, const struct kernel_symbol *next)
{
	const struct module *module = &symbols->modules.items[symbol->module];
	uint64_t offset = symbol->address - module->address;
	uint64_t limit = offset < module->size ? module->size - offset : MAX_LOOSE_FUNCTION_BYTES;

	if (!next)
		return limit;
	if (symbol->module == KERNEL_MODULE && next->module == KERNEL_MODULE)
		return next->address - symbol->address;
	return MIN(limit, next->address - symbol->address);
}

static bool find_in_table(const struct kernel_symbols *symbols, uint64_t address,
			  struct kernel_function *ret)
{
	size_t count = count_up_to_address(&symbols->symbols, address);
	const struct kernel_symbol *symbol = count ? best_alias(symbols, count - 1) : NULL;

	/* BPF programs come and go, and kallsyms gives no sizes: this may be a newer neighbour. */
	if (!symbol || !strcmp(interner_text(&symbols->module_names, symbol->module), "bpf"))
		return false;

	uint64_t size = function_size(
		symbols, symbol,
		count < symbols->symbols.count ? &symbols->symbols.items[count] : NULL);

	if (address - symbol->address >= size)
		return false;
	*ret = (struct kernel_function){
		.function = { name_of(symbols, symbol), symbol->address, size },
		.module = interner_text(&symbols->module_names, symbol->module),
		.module_address = symbols->modules.items[symbol->module].address,
	};
	return true;
}

/* These lie in no module, so their offsets would give the kernel's layout away. */
static bool is_bpf_program(const char *name)
{
	static const char program[] = "bpf_prog_", trampoline[] = "bpf_trampoline_";
	const size_t tag_digits = 16;

	if (!strncmp(name, program, strlen(program)))
		return strspn(name + strlen(program), "0123456789abcdef") == tag_digits;
	return !strncmp(name, trampoline, strlen(trampoline)) && isdigit(name[strlen(trampoline)]);
}

static bool find_by_asking(struct kernel_symbols *symbols, uint64_t address,
			   struct kernel_function *ret)
{
	char *text = (char *)symbols->query.text;
	uint32_t module = KERNEL_MODULE;

	symbols->query.address = address;
	if (!ask_kernel(symbols->namer_fd, &symbols->query))
		return false;

	struct cursor rest = cursor_over(text, strnlen(text, sizeof(symbols->query.text)));
	struct cursor name = cursor_until(&rest, '+'), offset = cursor_until(&rest, '/');
	uint64_t start = address - cursor_hex(&offset), size = cursor_hex(&rest);

	if (offset.failed || rest.failed || !is_function('t', name))
		return false;
	text[cursor_left(&name)] = '\0';
	if (is_bpf_program(text) ||
	    (cursor_u8(&rest) == '[' && add_module(symbols, cursor_until(&rest, ']'), &module)))
		return false;

	/* One that is newer than our list counts from the first function seen, less a margin. */
	struct module *known = &symbols->modules.items[module];

	if (!known->address)
		known->address = start - LATE_MODULE_MARGIN_BYTES;
	*ret = (struct kernel_function){
		.function = { text, start, size },
		.module = interner_text(&symbols->module_names, module),
		.module_address = known->address,
	};
	return true;
}

bool kernel_symbols_find(struct kernel_symbols *symbols, uint64_t address,
			 struct kernel_function *ret)
{
	/* A reader from whom kallsyms hides addresses gets no names either way. */
	if (symbols->namer_fd >= 0 && symbols->symbols.count)
		return find_by_asking(symbols, address, ret);
	return find_in_table(symbols, address, ret);
}
