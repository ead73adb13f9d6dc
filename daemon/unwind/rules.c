#include "daemon/unwind/rules.h"

#include <errno.h>
#include <gelf.h>

#include "common/interner.h"
#include "common/macros.h"
#include "daemon/unwind/cfi_rule.h"
#include "daemon/unwind/go_rules.h"
#include "daemon/unwind/landmarks.h"

/* Past either of these the cache starts afresh, which keeps it to 4 MiB. */
#define MAX_CACHED_ADDRESSES 65000
#define MAX_CACHED_RULE_BYTES (2 * MIB)

#define MAX_ENTRY_BYTES 128
#define MAX_CODE_SEGMENTS 8
#define MAX_UNMARKED_FUNCTION_BYTES (16 * KIB)

enum {
	EH_FRAME,
	DEBUG_FRAME,
	TABLE_COUNT
};

/* Where a cached rule came from. */
enum origin {
	ORIGIN_BEST,
	ORIGIN_CODE,
	ORIGIN_CODE_FROM_START,
};

struct code_segment {
	GElf_Shdr header;
	struct section section;
	struct code code;
};

struct unwind_rules {
	struct map by_site; /* to a rule in @distinct */
	struct interner distinct;
	struct frame_rule scratch;

	struct binary *binary;
	const struct abi *abi; /* NULL for a machine that we cannot unwind */
	uint64_t entry;        /* 0 unless the kernel can start a process in this file */
	bool is_program;       /* not a loader, the vDSO or a library that needs no other */
	struct frame_table tables[TABLE_COUNT];
	size_t segment_count;
	struct code_segment segments[MAX_CODE_SEGMENTS];
};

static const struct abi *abi_of_file(const struct elf_file *file)
{
	if (file->word_size != 8)
		return NULL;
	if (file->machine == EM_X86_64)
		return abi_of(MACHINE_X86_64);
	return file->machine == EM_AARCH64 ? abi_of(MACHINE_ARM64) : NULL;
}

static bool needs_libraries(const struct elf_file *file, const GElf_Phdr *dynamic)
{
	Elf64_Dyn entries[64];
	size_t count = MIN(ARRAY_SIZE(entries), dynamic->p_filesz / sizeof(*entries));

	if (elf_file_read(file, dynamic->p_offset, count * sizeof(*entries), entries))
		return true;
	for (size_t i = 0; i < count; i++)
		if (entries[i].d_tag == DT_NEEDED)
			return true;
	return false;
}

static void add_code(struct unwind_rules *rules, const struct elf_file *file,
		     const GElf_Phdr *header)
{
	if (rules->segment_count == MAX_CODE_SEGMENTS || header->p_filesz > file->size)
		return;

	struct code_segment *segment = &rules->segments[rules->segment_count++];
	segment->header = (GElf_Shdr){ .sh_type = SHT_PROGBITS,
				       .sh_offset = header->p_offset,
				       .sh_size = header->p_filesz };
	section_init(&segment->section, file, &segment->header);
	segment->code = (struct code){ { header->p_vaddr, header->p_filesz }, &segment->section };
}

static void read_segments(struct unwind_rules *rules, const struct elf_file *file)
{
	bool has_interpreter = false, has_libraries = false;
	GElf_Ehdr header;

	for (size_t i = 0; i < file->segments.count; i++) {
		const GElf_Phdr *segment = &file->segments.items[i];

		if (segment->p_type == PT_INTERP)
			has_interpreter = true;
		else if (segment->p_type == PT_DYNAMIC)
			has_libraries = needs_libraries(file, segment);
		else if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
			add_code(rules, file, segment);
	}

	/* Linkers give libraries an entry point too, at whatever function comes first. */
	if ((has_libraries && !has_interpreter) || !gelf_getehdr(file->elf, &header))
		return;
	rules->entry = header.e_entry;
	rules->is_program = has_interpreter || header.e_type == ET_EXEC;
}

static int load_tables(struct unwind_rules *rules)
{
	const struct elf_file *file = binary_file(rules->binary),
			      *debug_file = binary_debug_file(rules->binary);
	int error = frame_table_load_eh_frame(&rules->tables[EH_FRAME], file);

	/* Go's .debug_frame only repeats its own table. */
	if (error || binary_go_table(rules->binary))
		return error;
	if (debug_file && !elf_file_debug_section(file, "frame"))
		file = debug_file;
	return frame_table_load_debug_frame(&rules->tables[DEBUG_FRAME], file);
}

int unwind_rules_create(struct binary *binary, struct unwind_rules **ret)
{
	AUTO(unwind_rules_destroy_guard) struct unwind_rules *rules = calloc(1, sizeof(*rules));

	if (!rules)
		return -ENOMEM;
	rules->binary = binary;
	rules->abi = abi_of_file(binary_file(binary));
	read_segments(rules, binary_file(binary));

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
	for (size_t i = 0; i < rules->segment_count; i++)
		section_deinit(&rules->segments[i].section);
	free(rules);
}

size_t unwind_rules_memory_bytes(const struct unwind_rules *rules)
{
	size_t bytes = sizeof(*rules) + rules->distinct.bytes +
		       rules->by_site.capacity * sizeof(struct map_entry);

	for (int i = 0; i < TABLE_COUNT; i++)
		bytes += frame_table_memory_bytes(&rules->tables[i]);
	for (size_t i = 0; i < rules->segment_count; i++)
		bytes += rules->segments[i].section.memory_bytes;
	return bytes;
}

bool unwind_rules_find_function(struct unwind_rules *rules, uint64_t address, struct function *ret)
{
	return frame_table_find_function(&rules->tables[EH_FRAME], address, ret) ||
	       frame_table_find_function(&rules->tables[DEBUG_FRAME], address, ret);
}

static const struct code *code_around(const struct unwind_rules *rules, uint64_t address)
{
	static const struct code nothing;

	for (size_t i = 0; i < rules->segment_count; i++)
		if (range_holds(&rules->segments[i].code.range, address, 1))
			return &rules->segments[i].code;
	return &nothing;
}

static bool find_in_tables(struct unwind_rules *rules, uint64_t address, struct frame_rule *ret)
{
	for (int i = 0; i < TABLE_COUNT; i++)
		if (cfi_find_rule(&rules->tables[i], rules->abi, address, ret))
			return true;
	return false;
}

/* The loader of arm64 says that it has no caller, but only after its first instructions. */
static bool ends_as_root(struct unwind_rules *rules, const struct function *function)
{
	struct frame_rule rule;

	return find_in_tables(rules, function->address + function->size - 1, &rule) &&
	       rule.kind == RULE_ROOT;
}

/* Entry code seldom has a symbol with a size, and in ld.so and musl no call-frame information. */
static bool is_entry_code(struct unwind_rules *rules, uint64_t address)
{
	struct function function;

	if (!rules->entry || address - rules->entry >= MAX_ENTRY_BYTES)
		return false;
	if (unwind_rules_find_function(rules, address, &function))
		return function.address == rules->entry &&
		       (rules->is_program || ends_as_root(rules, &function));
	if (rules->is_program && unwind_rules_find_function(rules, rules->entry, &function))
		return false;
	return code_runs_straight(rules->abi, code_around(rules, address), rules->entry, address);
}

static bool follows_call(const struct code_site *site)
{
	uint64_t target;

	return code_find_call_before(site->abi, site->code, site->pc, &target);
}

/* A fiber's first function returns to the very start of a trampoline, which nothing called. */
static bool is_fiber_trampoline(struct unwind_rules *rules, const struct code_site *site,
				struct frame_rule *scratch)
{
	return !follows_call(site) && find_in_tables(rules, site->pc, scratch) &&
	       scratch->kind == RULE_ROOT && site->pc != rules->entry;
}

/* The tables are right about all but hand-written stubs, which spares reading most code. */
static bool find_ordinary_rule(struct unwind_rules *rules, const struct code_site *site,
			       struct frame_rule *ret)
{
	struct function function;

	return unwind_rules_find_function(rules, site->pc, &function) &&
	       function.address != site->pc && function.address != rules->entry &&
	       find_in_tables(rules, site->pc - site->returned, ret) &&
	       ret->cfa.offset > site->abi->call_pushes;
}

/* On arm64, LLVM before version 15 describes a prologue only at its end, and no epilogue. */
static void correct_at_edges(struct unwind_rules *rules, uint64_t pc, struct frame_rule *rule)
{
	struct code_site site = { rules->abi, code_around(rules, pc), pc };
	struct frame_rule exact;
	struct function function;

	if (rule->kind != RULE_FRAME || rule->flags & ~RULE_SCATTERS_REGISTERS ||
	    rule->operation_count || !unwind_rules_find_function(rules, pc, &function))
		return;
	/* glibc describes what the PLT has pushed only from its resolver's second instruction. */
	if (pc == function.address && find_in_tables(rules, pc + 4, &exact) &&
	    !rule_has_no_frame(&exact, rules->abi) && landmark_is_arm64_padding(&site)) {
		memcpy(rule, &exact, rule_size(&exact));
		return;
	}
	if (rule_has_no_frame(rule, rules->abi))
		site.function_start = function.address;
	if (code_scan_find_edge_rule(&site, &exact))
		memcpy(rule, &exact, rule_size(&exact));
}

/* A part that the compiler split off is entered with its function's frame in place. */
static bool find_whole_function(struct unwind_rules *rules, uint64_t address, struct function *ret)
{
	struct frame_rule rule;

	if (binary_find_function(rules->binary, address, ret))
		return !strstr(ret->name, ".cold");
	return unwind_rules_find_function(rules, address, ret) &&
	       find_in_tables(rules, ret->address, &rule) && rule_has_no_frame(&rule, rules->abi);
}

static void add_extent(struct unwind_rules *rules, struct code_site *site)
{
	struct function function;

	if (find_whole_function(rules, site->pc - site->returned, &function)) {
		site->function_start = function.address;
		site->function_end = function.address + function.size;
	}
}

/* Other libraries plant the address of a function, or of a few instructions that end the process.
 */
static bool is_fiber_exit(struct unwind_rules *rules, const struct code_site *site)
{
	struct code_site there = { site->abi, site->code, site->pc };

	if (follows_call(site))
		return false;
	add_extent(rules, &there);
	return there.function_start == site->pc || code_runs_into_trap(&there);
}

/* Or they switch to a stub that calls the first function, and has no way to return. */
static bool is_fiber_entry(const struct code_site *site)
{
	struct code_site at_call = *site;
	struct frame_rule rule;
	uint64_t target;

	if (!code_find_call_before(site->abi, site->code, site->pc, &target))
		return false;
	at_call.returned = false;
	if (code_scan_find_rule_from_start(&at_call, &rule) && rule_has_no_frame(&rule, site->abi))
		return !target || code_runs_into_trap(site);
	return !target && code_runs_into_trap(site);
}

/*
 * OpenBLAS, among others, opens an entry in the tables for each function and then describes
 * nothing, so that the entry claims a function without a frame.
 */
static bool is_described(struct unwind_rules *rules, const struct code_site *site,
			 const struct frame_rule *rule)
{
	uint64_t address = site->pc - site->returned;
	struct frame_rule from_start;
	struct function function;
	int i = 0;

	if (rule->kind != RULE_FRAME || !rule_has_no_frame(rule, site->abi) || rule->saved_count)
		return true;
	while (i < TABLE_COUNT && !frame_table_find_function(&rules->tables[i], address, &function))
		i++;
	if (i == TABLE_COUNT || !cfi_has_one_rule(&rules->tables[i], function.address,
						  function.address + function.size))
		return true;
	return code_scan_find_rule_from_start(site, &from_start) &&
	       rule_has_no_frame(&from_start, site->abi);
}

/* @ret holds the rule of an entry that describes nothing, or else RULE_UNKNOWN. */
static void read_rule_from_code(const struct code_site *site, struct frame_rule *ret)
{
	struct frame_rule rule;
	bool has_entry = ret->kind != RULE_UNKNOWN;
	bool found = has_entry ? code_scan_find_firm_rule(site, &rule)
			       : code_scan_find_rule(site, &rule);

	if (site->returned && !(found && rule_has_usual_base(&rule, site->abi)) &&
	    is_fiber_entry(site))
		rule_init(ret, RULE_ROOT);
	else if (found && !(has_entry && rule_has_no_frame(&rule, site->abi)))
		memcpy(ret, &rule, rule_size(&rule));
	else if (!found)
		ret->flags |= RULE_GUESSED;
}

/* A greenlet begins in the middle of a stack, and what lay above it then has since changed. */
static bool is_greenlet_start(struct unwind_rules *rules, uint64_t address)
{
	static const char since_version_2[] = "_ZN8greenlet12UserGreenlet15inner_bootstrap";
	struct function function;

	return strstr(binary_path(rules->binary), "/_greenlet.") &&
	       binary_find_function(rules->binary, address, &function) &&
	       (!strncmp(function.name, since_version_2, strlen(since_version_2)) ||
		!strcmp(function.name, "g_initialstub"));
}

static void work_out_rule(struct unwind_rules *rules, struct code_site *site,
			  struct frame_rule *ret)
{
	uint64_t address = site->pc - site->returned;
	struct go_table *go_table = binary_go_table(rules->binary);
	uint64_t deferred = binary_reads_deferred(rules->binary);

	if (is_greenlet_start(rules, address)) {
		rule_init(ret, RULE_ROOT);
		return;
	}
	if (find_ordinary_rule(rules, site, ret))
		return;
	add_extent(rules, site);
	if (landmark_find_rule(site, ret) || (go_table && go_find_rule(go_table, site, ret)))
		return;
	if (site->returned && is_fiber_trampoline(rules, site, ret)) {
		ret->flags = RULE_TRAMPOLINE;
		return;
	}
	if (is_entry_code(rules, address)) {
		rule_init(ret, RULE_ROOT);
		return;
	}
	if (!find_in_tables(rules, address, ret))
		rule_init(ret, RULE_UNKNOWN);
	/* Reading the code is slow, and a table that has yet to arrive probably has the rule. */
	if (binary_reads_deferred(rules->binary) != deferred)
		return;
	if (site->returned && !(ret->flags & RULE_INTERRUPTS) && is_fiber_exit(rules, site)) {
		rule_init(ret, RULE_FIBER_EXIT);
		ret->flags = RULE_TRAMPOLINE;
	} else if (ret->kind == RULE_UNKNOWN || !is_described(rules, site, ret)) {
		read_rule_from_code(site, ret);
	}
}

/* Only the functions that deliver an exception save the two registers which carry it. */
static bool goes_to_handler(const struct code_site *site, const struct frame_rule *rule)
{
	return rule->kind == RULE_FRAME && !(rule->flags & (RULE_GUESSED | RULE_INTERRUPTS)) &&
	       rule_saves(rule, 0) && rule_saves(rule, 1) && code_runs_into_other_frame(site);
}

static void work_out(struct unwind_rules *rules, enum origin origin, uint64_t pc, bool returned,
		     struct frame_rule *ret)
{
	struct code_site site = { rules->abi, code_around(rules, pc - returned), pc, returned };
	struct go_table *go_table = binary_go_table(rules->binary);
	struct go_function go_function;
	bool found = false;

	if (origin == ORIGIN_BEST) {
		work_out_rule(rules, &site, ret);
		if (!returned && ret->cfa.offset <= rules->abi->call_pushes &&
		    landmark_jumps_to_handler(&site))
			ret->flags |= RULE_INTERRUPTS;
		else if (goes_to_handler(&site, ret))
			ret->kind = RULE_TO_HANDLER;
		else if (!returned && rules->abi->machine == MACHINE_ARM64)
			correct_at_edges(rules, pc, ret);
		return;
	}
	/* Go's runtime returns to places that its instructions do not show. */
	if (!go_table || !go_table_find(go_table, pc - returned, &go_function)) {
		add_extent(rules, &site);
		site.all_registers = true;
		found = origin == ORIGIN_CODE ? code_scan_find_firm_rule(&site, ret)
					      : code_scan_find_rule_from_start(&site, ret);
	}
	if (!found)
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

static const struct frame_rule *add_rule(struct unwind_rules *rules, enum origin origin,
					 uint64_t pc, bool returned, uint64_t key)
{
	uint64_t deferred = binary_reads_deferred(rules->binary);

	if (rules->abi)
		work_out(rules, origin, pc, returned, &rules->scratch);
	if (rules->abi && binary_reads_deferred(rules->binary) == deferred)
		return remember_rule(rules, key);
	rule_init(&rules->scratch, RULE_UNKNOWN);
	return &rules->scratch;
}

static inline const struct frame_rule *find_rule(struct unwind_rules *rules, enum origin origin,
						 uint64_t pc, bool returned)
{
	uint64_t key = (uint64_t)origin << 62 ^ (pc << 1 | returned);

	return map_get_pointer(&rules->by_site, key) ?: add_rule(rules, origin, pc, returned, key);
}

const struct frame_rule *unwind_rules_find(struct unwind_rules *rules, uint64_t pc, bool returned)
{
	return find_rule(rules, ORIGIN_BEST, pc, returned);
}

const struct frame_rule *unwind_rules_read_code(struct unwind_rules *rules, uint64_t pc,
						bool returned)
{
	return find_rule(rules, ORIGIN_CODE, pc, returned);
}

const struct frame_rule *unwind_rules_read_from_start(struct unwind_rules *rules, uint64_t pc,
						      bool returned)
{
	return find_rule(rules, ORIGIN_CODE_FROM_START, pc, returned);
}

enum call_kind unwind_rules_find_call(struct unwind_rules *rules, uint64_t address,
				      uint64_t *ret_target)
{
	struct function callee;

	if (!rules->abi || !code_find_call_before(rules->abi, code_around(rules, address - 1),
						  address, ret_target))
		return CALL_NONE;
	if (!*ret_target)
		return CALL_THROUGH_POINTER;
	if (binary_find_function(rules->binary, *ret_target, &callee) &&
	    strstr(callee.name, "@plt"))
		return CALL_THROUGH_PLT;
	return CALL_DIRECT;
}

static bool is_cold_part_of(const struct function *part, const struct function *whole)
{
	size_t length = strlen(whole->name);

	return !strncmp(part->name, whole->name, length) &&
	       !strncmp(part->name + length, ".cold", strlen(".cold"));
}

bool unwind_rules_is_entry_of(struct unwind_rules *rules, uint64_t entry, uint64_t address)
{
	struct function function, called;

	if (!binary_find_function(rules->binary, address, &function) &&
	    !unwind_rules_find_function(rules, address, &function))
		return address - entry < MAX_UNMARKED_FUNCTION_BYTES &&
		       !unwind_rules_find_function(rules, entry, &called);
	if (function.address == entry ||
	    code_dispatches_to(rules->abi, code_around(rules, entry), entry, function.address))
		return true;
	return function.name && binary_find_function(rules->binary, entry, &called) &&
	       is_cold_part_of(&function, &called);
}

enum jump_away unwind_rules_find_jump_away(struct unwind_rules *rules, uint64_t entry)
{
	struct function function;

	if (!binary_find_function(rules->binary, entry, &function) &&
	    !unwind_rules_find_function(rules, entry, &function))
		return JUMP_AWAY_PERHAPS;
	return code_find_jump_away(rules->abi, code_around(rules, entry), entry,
				   function.address + function.size);
}

bool unwind_rules_is_return_address(struct unwind_rules *rules, uint64_t address)
{
	struct code_site site = { rules->abi, code_around(rules, address - 1), address, true };
	struct frame_rule rule;

	return rules->abi && (follows_call(&site) || landmark_find_rule(&site, &rule) ||
			      is_fiber_trampoline(rules, &site, &rule));
}
