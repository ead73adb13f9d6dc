/* CRuby. Its walker lists the frames of each sample, and describes their methods and blocks. */
#include "daemon/wire/ruby.h"

#include "daemon/runtimes/interpreter.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/unwind/memory.h"

/* clang-format off */
static const struct ruby_version {
	int32_t numbers[2];
	struct ruby_layout layout;
} versions[] = {
	/*            thread_ frame_ line_ first_line_ embedded_ class_ class_   singleton_ jit_
	 *            context bytes  table shift       text      path   attached bit        distance */
	{ { 3, 1 }, { 40,     64,    120,  1,          16,       0,     0,       0,         2 } },
	{ { 3, 2 }, { 48,     64,    112,  0,          24,       0,     0,       0,         2 } },
	{ { 3, 3 }, { 48,     56,    112,  0,          24,       152,   128,     12,        1 } },
	{ { 3, 4 }, { 48,     56,    112,  0,          24,       152,   128,     13,        1 } },
	{ { 4, 0 }, { 48,     56,    112,  0,          24,       152,   136,     13,        1 } },
};
/* clang-format on */

struct ruby_build {
	int32_t numbers[2];
	const struct ruby_layout *layout; /* NULL if it is unknown */
	uint64_t code_address;
};

/* As Ruby's own backtraces have it: "block in Cart#total", and "Cart.create". */
static void put_name(struct buffer *out, const char *scope, const char *label,
		     const struct walk_function *function)
{
	const char *space = strrchr(label, ' '), *method = space ? space + 1 : label;

	if (*scope)
		buffer_printf(out, "%.*s%s%c%s", (int)(method - label), label, scope,
			      function->is_static ? '.' : '#', method);
	else
		buffer_put_text(out, label);
}

static const struct language ruby = { "Ruby", "[ruby]", "[ruby jit]", put_name };

static void *recognise(struct binary *binary)
{
	const struct elf_file *file = binary_file(binary);
	uint64_t version, code_address;

	if (!binary_find_symbol(binary, "ruby_api_version", &version) ||
	    !binary_find_symbol(binary, "ruby_run_node", &code_address))
		return NULL;

	const GElf_Shdr *section = elf_file_section_at(file, version);
	AUTO_FREE struct ruby_build *build = calloc(1, sizeof(*build));

	if (!section || !build ||
	    elf_file_read(file, version - section->sh_addr + section->sh_offset,
			  sizeof(build->numbers), build->numbers))
		return NULL;
	build->code_address = code_address;
	for (size_t i = 0; file->word_size == sizeof(uint64_t) && i < ARRAY_SIZE(versions); i++)
		if (!memcmp(versions[i].numbers, build->numbers, sizeof(build->numbers)))
			build->layout = &versions[i].layout;
	return take_ptr(build);
}

static void attach(struct runtime *runtime, const struct runtime_image *image)
{
	const struct ruby_build *build = image->layout;
	struct walker_assignment assignment = { .walker = WALKER_RUBY };

	if (!build->layout) {
		publisher_notice(
			runtime->host->publisher, PROFD_ERROR_RUNTIME_HINT,
			"only native frames are shown for Ruby %d.%d, whose layout is unknown",
			build->numbers[0], build->numbers[1]);
		return;
	}
	memcpy(assignment.layout, build->layout, sizeof(*build->layout));
	interpreter_attach(runtime, &ruby, image, &assignment, build->code_address + image->bias);
}

static int take_description(struct runtime *runtime, struct cursor bytes)
{
	return interpreter_take_description(runtime, &ruby, bytes);
}

static uint32_t locate_walked(struct runtime *runtime, const struct walk_entry *entry)
{
	return interpreter_locate(runtime, &ruby, entry);
}

/* YJIT pushes r13, r12 and rbx as it is entered. Returns how many of them are on the stack. */
static int count_pushed(const struct walk *walk)
{
	static const struct {
		const char *instruction;
		int pushed;
	} edges[] = { { "\x41\x55", 0 }, { "\x41\x54", 1 }, { "\x53", 2 },
		      { "\x41\x5c", 2 }, { "\x41\x5d", 1 }, { "\xc3", 0 } };
	uint64_t code;

	if (!walk->returned && snapshot_read(walk->snapshot, walk->registers.pc, &code))
		for (size_t i = 0; i < ARRAY_SIZE(edges); i++)
			if (!memcmp(&code, edges[i].instruction, strlen(edges[i].instruction)))
				return edges[i].pushed;
	return 3;
}

/* On arm64 YJIT keeps a frame pointer, which the unwinder follows by itself. */
static int step_generated(struct runtime *runtime, const struct runtime_process *process,
			  struct walk *walk, struct unwound_frame *frame, int *ret_step)
{
	static const uint8_t pushed_registers[] = { 13, 12, 3 }; /* by DWARF number */
	uint64_t address = interpreter_code_address(runtime, process);
	struct frame_rule rule;

	if (!address || walk->abi->machine != MACHINE_X86_64)
		return 0;

	int pushed = count_pushed(walk);

	rule_init_frame(&rule, walk->abi, walk->abi->stack_pointer, 8 * (pushed + 1));
	for (int i = 0; i < pushed; i++)
		rule_save(&rule, pushed_registers[i], value_in_slot(-8 * (i + 2)));
	interpreter_leave_jit_frame(runtime, &ruby, walk_find_region(walk, address), &rule, walk,
				    frame);
	*ret_step = 0;
	return 0;
}

const struct runtime_type ruby_runtime = {
	.size = sizeof(struct interpreter),
	.deinit = interpreter_deinit,
	.own_heaps = OWN_HEAPS({ .file_names = "@(ruby*([.0-9])|libruby*.so*)",
				 .with_sampler = HEAP_NOT_SEEN("Ruby") }),
	.file_names = (const char *const[]){ "ruby*", "libruby*", NULL },
	.recognise = recognise,
	.attach = attach,
	.walker = WALKER_RUBY,
	.take_description = take_description,
	.locate_walked = locate_walked,
	.step_generated = step_generated,
	.fork = interpreter_fork,
	.exit = interpreter_exit,
};
