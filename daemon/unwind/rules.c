#include "daemon/unwind/rules.h"

#include <errno.h>
#include <gelf.h>

#include "common/interner.h"
#include "common/macros.h"
#include "daemon/unwind/cfi_rule.h"
#include "daemon/unwind/frame_table.h"
#include "daemon/unwind/landmarks.h"
#include "daemon/unwind/memory.h"

/* Past either of these the cache starts afresh, which keeps it to 4 MiB. */
#define MAX_CACHED_ADDRESSES 65000
#define MAX_CACHED_RULE_BYTES (2 * MIB)

#define MAX_ENTRY_BYTES 128
#define MAX_CODE_SEGMENTS 8

enum {
	EH_FRAME,
	DEBUG_FRAME,
	TABLE_COUNT
};

struct unwind_rules {
	struct map by_site; /* to a rule in @distinct */
	struct interner distinct;
	struct frame_rule scratch;

	struct binary *binary;
	const struct abi *abi; /* NULL for a machine that we cannot unwind */
	uint64_t entry;        /* 0 unless the kernel can start a process in this file */
	struct frame_table tables[TABLE_COUNT];
	size_t segment_count;
	struct memory_range segments[MAX_CODE_SEGMENTS];
};

static const struct abi *abi_of_file(const GElf_Ehdr *header)
{
	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB)
		return NULL;
	if (header->e_machine == EM_X86_64)
		return abi_of(MACHINE_X86_64);
	return header->e_machine == EM_AARCH64 ? abi_of(MACHINE_ARM64) : NULL;
}

static bool needs_libraries(struct cursor dynamic)
{
	while (cursor_left(&dynamic)) {
		if (cursor_u64(&dynamic) == DT_NEEDED)
			return true;
		cursor_u64(&dynamic);
	}
	return false;
}

/* Linkers give libraries an entry point too, at whatever function comes first. */
static void read_segments(struct unwind_rules *rules, Elf *elf, uint64_t entry)
{
	struct memory_range file = { 0 };
	bool has_interpreter = false, has_libraries = false;
	GElf_Phdr segment;

	file.bytes = (const uint8_t *)elf_rawfile(elf, &file.size);
	for (int i = 0; file.bytes && gelf_getphdr(elf, i, &segment); i++) {
		const uint8_t *bytes = range_at(&file, segment.p_offset, segment.p_filesz);

		has_interpreter |= segment.p_type == PT_INTERP;
		if (bytes && segment.p_type == PT_DYNAMIC)
			has_libraries = needs_libraries(cursor_over(bytes, segment.p_filesz));
		if (bytes && segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
		    rules->segment_count < MAX_CODE_SEGMENTS)
			rules->segments[rules->segment_count++] =
				(struct memory_range){ segment.p_vaddr, segment.p_filesz, bytes };
	}
	if (has_interpreter || !has_libraries)
		rules->entry = entry;
}

static int load_tables(struct unwind_rules *rules)
{
	Elf *elf = binary_elf(rules->binary), *debug_elf = binary_debug_elf(rules->binary);
	struct frame_table *debug_frame = &rules->tables[DEBUG_FRAME];
	int error = frame_table_load_eh_frame(&rules->tables[EH_FRAME], elf);

	if (!error)
		error = frame_table_load_debug_frame(debug_frame, elf);
	if (!error && !debug_frame->image && debug_elf)
		error = frame_table_load_debug_frame(debug_frame, debug_elf);
	return error;
}

int unwind_rules_create(struct binary *binary, struct unwind_rules **ret)
{
	AUTO(unwind_rules_destroy_guard) struct unwind_rules *rules = calloc(1, sizeof(*rules));
	GElf_Ehdr header;

	if (!rules)
		return -ENOMEM;
	rules->binary = binary;
	if (gelf_getehdr(binary_elf(binary), &header)) {
		rules->abi = abi_of_file(&header);
		read_segments(rules, binary_elf(binary), header.e_entry);
	}
	int error = load_tables(rules);
	if (error)
		return error;
	*ret = take_ptr(rules);
	return 0;
}

static void forget_rules(struct unwind_rules *rules)
{
	map_deinit(&rules->by_site);
	interner_deinit(&rules->distinct);
}

void unwind_rules_destroy(struct unwind_rules *rules)
{
	if (!rules)
		return;
	forget_rules(rules);
	for (int i = 0; i < TABLE_COUNT; i++)
		frame_table_deinit(&rules->tables[i]);
	free(rules);
}

size_t unwind_rules_memory_bytes(const struct unwind_rules *rules)
{
	size_t bytes = sizeof(*rules) + rules->distinct.bytes +
		       rules->by_site.capacity * sizeof(struct map_entry);

	for (int i = 0; i < TABLE_COUNT; i++)
		bytes += rules->tables[i].extents.capacity * sizeof(struct code_extent);
	return bytes;
}

bool unwind_rules_find_function(struct unwind_rules *rules, uint64_t address, struct function *ret)
{
	return frame_table_find_function(&rules->tables[EH_FRAME], address, ret) ||
	       frame_table_find_function(&rules->tables[DEBUG_FRAME], address, ret);
}

static const struct memory_range *code_around(const struct unwind_rules *rules, uint64_t address)
{
	static const struct memory_range nothing;

	for (size_t i = 0; i < rules->segment_count; i++)
		if (range_holds(&rules->segments[i], address, 1))
			return &rules->segments[i];
	return &nothing;
}

static bool find_in_tables(struct unwind_rules *rules, uint64_t address, struct frame_rule *ret)
{
	struct function function;

	for (int i = 0; i < TABLE_COUNT; i++)
		if (frame_table_find_function(&rules->tables[i], address, &function) &&
		    cfi_find_rule(rules->tables[i].cfi, rules->abi, address, ret))
			return true;
	return false;
}

/* Entry code seldom has a symbol with a size, and in ld.so and musl no call-frame information. */
static bool is_entry_code(struct unwind_rules *rules, uint64_t address)
{
	struct function function;

	if (!rules->entry || address - rules->entry >= MAX_ENTRY_BYTES)
		return false;
	if (unwind_rules_find_function(rules, address, &function))
		return function.address == rules->entry;
	return code_runs_straight(rules->abi, code_around(rules, address), rules->entry, address);
}

/* A fiber's first function returns to the very start of a trampoline, which nothing called. */
static bool is_fiber_trampoline(struct unwind_rules *rules, const struct code_site *site,
				struct frame_rule *scratch)
{
	return !code_follows_call(site->abi, site->code, site->pc) &&
	       find_in_tables(rules, site->pc, scratch) && scratch->kind == RULE_ROOT &&
	       site->pc != rules->entry;
}

static void work_out_rule(struct unwind_rules *rules, uint64_t pc, bool returned,
			  struct frame_rule *ret)
{
	uint64_t address = pc - returned;
	struct code_site site = { rules->abi, code_around(rules, address), pc, returned };
	struct function function;

	if (landmark_find_rule(&site, ret))
		return;
	if (returned && is_fiber_trampoline(rules, &site, ret)) {
		ret->flags = RULE_TRAMPOLINE;
		return;
	}
	if (is_entry_code(rules, address)) {
		rule_init(ret, RULE_ROOT);
		return;
	}
	if (find_in_tables(rules, address, ret))
		return;

	/* A part that the compiler split off is entered with its function's frame in place. */
	if (binary_find_function(rules->binary, address, &function) &&
	    !strstr(function.name, ".cold"))
		site.function_start = function.address;
	if (!code_scan_find_rule(&site, ret))
		rule_init(ret, RULE_UNKNOWN);
}

/* Without memory, the rule is still good for this once. */
static const struct frame_rule *remember_rule(struct unwind_rules *rules, uint64_t key)
{
	uint32_t id;

	if (rules->by_site.count >= MAX_CACHED_ADDRESSES ||
	    rules->distinct.bytes >= MAX_CACHED_RULE_BYTES)
		forget_rules(rules);
	if (interner_add(&rules->distinct, &rules->scratch, rule_size(&rules->scratch), &id) >= 0)
		map_set(&rules->by_site, key, (uintptr_t)interner_get(&rules->distinct, id)->data);
	return &rules->scratch;
}

const struct frame_rule *unwind_rules_find(struct unwind_rules *rules, uint64_t pc, bool returned)
{
	uint64_t key = pc << 1 | returned;
	const struct frame_rule *rule = map_get_pointer(&rules->by_site, key);

	if (rule)
		return rule;
	if (rules->abi)
		work_out_rule(rules, pc, returned, &rules->scratch);
	else
		rule_init(&rules->scratch, RULE_UNKNOWN);
	return remember_rule(rules, key);
}

bool unwind_rules_is_return_address(struct unwind_rules *rules, uint64_t address)
{
	struct code_site site = { rules->abi, code_around(rules, address - 1), address, true };
	struct frame_rule rule;

	return rules->abi &&
	       (code_follows_call(site.abi, site.code, address) ||
		landmark_find_rule(&site, &rule) || is_fiber_trampoline(rules, &site, &rule));
}
