/* clang-format off */
/* Sources: daemon/runtimes/hotspot/blob.c daemon/runtimes/hotspot/frames.c daemon/runtimes/hotspot/instructions.c daemon/runtimes/hotspot/layout.c daemon/runtimes/hotspot/locations.c daemon/runtimes/hotspot/method.c daemon/target/memory_reader.c proto/publish/catalog.c daemon/unwind/[a-z]*.c daemon/symbols/[a-z]*.c; libraries: -lelf -lisal -lzstd -llzma -liberty */
/* clang-format on */
/*
 * The walk of a JVM's stack, on arbitrary registers, stack words and copies of its code. This file
 * stands in for jvm.c, with one block of each kind that is always certain.
 */
#include <assert.h>
#include <stdio.h>

#include "daemon/runtimes/hotspot/frames.h"

#define STACK_START UINT64_C(0x10000000)
#define CODE_START UINT64_C(0x20000000)
#define METHOD_ADDRESS UINT64_C(0x30000000)
#define BLOB_COUNT (JVM_BLOB_METHOD + 1)
#define BLOB_BYTES 64
#define MAX_WORDS 256

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct jvm {
	struct jvm_layout layout;
	struct jvm_blob blobs[BLOB_COUNT];
	struct jvm_method *method;
	struct jvm_site sites[4];
	struct jvm_span entry;
	uint64_t metadata;
	struct code_finder finder;
	struct code_region region;
};

const struct jvm_layout *jvm_layout(const struct jvm *jvm)
{
	return &jvm->layout;
}

struct jvm_blob *jvm_find_blob(struct jvm *jvm, uint64_t address)
{
	uint64_t index = (address - CODE_START) / BLOB_BYTES;

	return index < BLOB_COUNT ? &jvm->blobs[index] : NULL;
}

struct jvm_method *jvm_find_method(struct jvm *jvm, uint64_t address)
{
	return address == METHOD_ADDRESS ? jvm->method : NULL;
}

bool jvm_is_certain(const struct jvm *jvm, const struct jvm_fact *fact)
{
	return true;
}

void jvm_see_running(struct jvm *jvm, struct jvm_fact *fact)
{
	fact->has_run = true;
}

bool jvm_can_read(const struct jvm *jvm)
{
	return true;
}

bool jvm_has_misses(const struct jvm *jvm)
{
	return false;
}

static struct code_region *find_region(struct code_finder *finder, uint64_t address)
{
	struct jvm *jvm = container_of(finder, struct jvm, finder);

	return jvm_find_heap(&jvm->layout, address) ? &jvm->region : NULL;
}

/* Random words would seldom point at anything, so a byte says what each one is. */
static uint64_t take_word(struct cursor *input)
{
	uint8_t kind = cursor_u8(input) % 4;
	uint64_t offset = kind == 3 ? cursor_u64(input) : cursor_u8(input);

	return (const uint64_t[]){ STACK_START + 8 * offset, CODE_START + offset,
				   METHOD_ADDRESS + offset, offset }[kind];
}

/* The vectors borrow their items. */
#define lend(vector, array, length) ((vector)->items = (void *)(array), (vector)->count = (length))

static void make_blob(struct jvm *jvm, enum jvm_blob_kind kind, struct cursor *input)
{
	struct jvm_blob *blob = &jvm->blobs[kind];
	uint64_t start = CODE_START + (uint64_t)kind * BLOB_BYTES;
	struct cursor code = cursor_slice(input, cursor_u8(input) % BLOB_BYTES);
	struct cursor scopes = cursor_slice(input, cursor_u8(input) % 16);

	*blob = (struct jvm_blob){ .kind = kind, .start = start, .end = start + BLOB_BYTES };
	blob->frame_bytes = 8 * (uint64_t)(cursor_u8(input) % 16);
	snprintf(blob->name, sizeof(blob->name), "%s", cursor_u8(input) & 1 ? "I2C/C2I" : "stub");
	lend(&blob->code, code.at, cursor_left(&code));
	if (kind == JVM_BLOB_INTERPRETER) {
		jvm->entry = (struct jvm_span){ start, start + cursor_u8(input) };
		lend(&blob->entries, &jvm->entry, 1);
	}
	if (kind != JVM_BLOB_METHOD)
		return;
	blob->method = jvm->method;
	blob->entry = take_word(input);
	blob->stubs = take_word(input);
	blob->original_pc_slot = cursor_u8(input);
	for (size_t i = 0; i < ARRAY_SIZE(jvm->sites); i++)
		jvm->sites[i] = (struct jvm_site){ start + 16 * i, cursor_u8(input) };
	lend(&blob->sites, jvm->sites, ARRAY_SIZE(jvm->sites));
	lend(&blob->scopes, scopes.at, cursor_left(&scopes));
	lend(&blob->metadata, &jvm->metadata, sizeof(jvm->metadata));
}

static void make_jvm(struct jvm *jvm, struct jvm_method *method, struct cursor *input)
{
	const uint64_t end = CODE_START + (uint64_t)BLOB_COUNT * BLOB_BYTES;
	uint8_t choices = cursor_u8(input);

	*jvm = (struct jvm){ .layout = { .version = choices & 1 ? 8 : 25,
					 .describes_every_pc = choices & 2,
					 .heaps = { { .start = CODE_START, .end = end } },
					 .heap_count = 1 },
			     .method = method,
			     .metadata = METHOD_ADDRESS,
			     .finder.find = find_region,
			     .region = { .start = CODE_START, .end = end } };
	method->name = method->file = "name";
	method->address = method->bytecodes = METHOD_ADDRESS;
	method->bytecode_size = cursor_u8(input);
	method->line_table = cursor_slice(input, cursor_u8(input) % 16);
	for (enum jvm_blob_kind kind = 0; kind < BLOB_COUNT; kind++)
		make_blob(jvm, kind, input);
}

static void walk_stack(struct jvm *jvm, const struct snapshot *snapshot)
{
	struct publisher publisher = { 0 };
	struct epoch_map nameless = { 0 };
	const struct jvm_namer namer = { &publisher, jvm, &nameless };
	struct walk walk;

	walk_init(&walk, snapshot, &jvm->finder);
	jvm_foresee_misses(jvm, snapshot, walk_sp(&walk));
	for (size_t depth = 0; depth < MAX_WORDS; depth++) {
		struct unwound_frame frame = { .address = walk.registers.pc - walk.returned };
		uint64_t sp = walk_sp(&walk);
		int step = jvm_step(&namer, &walk, &frame);

		assert(frame.location);
		if (step)
			break;
		/* This is what ends a walk. */
		assert(walk_sp(&walk) > sp || (!depth && walk_sp(&walk) == sp));
	}
	epoch_map_deinit(&nameless);
	catalog_deinit(&publisher.catalog);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over(data, size);
	struct snapshot snapshot = { .machine = MACHINE_X86_64, .known = ~0U, .range_count = 1 };
	struct jvm_method *method = calloc(1, sizeof(*method));
	uint64_t words[MAX_WORDS];
	size_t count = 0;
	struct jvm jvm;

	if (!method)
		return 0;
	make_jvm(&jvm, method, &input);
	snapshot.pc = take_word(&input);
	for (size_t i = 0; i < 16; i++)
		snapshot.registers[i] = take_word(&input);
	while (cursor_left(&input) && count < MAX_WORDS)
		words[count++] = take_word(&input);
	snapshot.ranges[0] = (struct memory_range){ STACK_START, count * sizeof(*words),
						    (const uint8_t *)words };
	walk_stack(&jvm, &snapshot);
	for (size_t i = 0; i < BLOB_COUNT; i++)
		epoch_map_deinit(&jvm.blobs[i].fact.locations);
	jvm_method_destroy(method);
	return 0;
}
