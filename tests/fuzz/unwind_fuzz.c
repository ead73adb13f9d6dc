/* The unwinder, on arbitrary registers, stack bytes and generated code. */
/* Sources: daemon/unwind/[a-z]*.c daemon/symbols/[a-z]*.c tests/unit/own_code.c; libraries: -lelf -lisal -lzstd -llzma -liberty */
#include <assert.h>

#include "common/cursor.h"
#include "common/macros.h"
#include "tests/unit/own_code.h"

#define STACK_START UINT64_C(0x10000000)
#define MAX_WORDS 512

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Random words would seldom point at anything, so a byte says what each one is. */
static uint64_t read_word(struct cursor *input, const struct own_code *code)
{
	uint8_t kind = cursor_u8(input);
	const struct code_region *region =
		&code->objects.items[kind / 4 % code->objects.count].region;

	switch (kind % 4) {
	case 0:
		return STACK_START + 8 * (uint64_t)cursor_u8(input);
	case 1:
		return region->start + cursor_u32(input) % (region->end - region->start);
	case 2:
		return GENERATED_START + cursor_u8(input);
	default:
		return cursor_u64(input);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct own_code code;
	static struct unwound_stack stack;
	struct cursor input = cursor_over(data, size);
	struct snapshot snapshot = { .machine = cursor_u8(&input) % 3, .range_count = 3 };
	uint64_t words[MAX_WORDS];
	size_t count = 0;

	if (!code.objects.count)
		own_code_init(&code);
	snapshot.known = ~cursor_u32(&input);
	snapshot.pc = read_word(&input, &code);
	struct cursor generated = cursor_slice(&input, cursor_u8(&input));
	for (size_t i = 0; i < SNAPSHOT_REGISTERS; i++)
		snapshot.registers[i] = read_word(&input, &code);
	uint64_t elsewhere = read_word(&input, &code);
	while (cursor_left(&input) && count < MAX_WORDS)
		words[count++] = read_word(&input, &code);

	snapshot.ranges[0] = (struct memory_range){ STACK_START, count * sizeof(*words),
						    (const uint8_t *)words };
	snapshot.ranges[1] =
		(struct memory_range){ GENERATED_START, cursor_left(&generated), generated.at };
	snapshot.ranges[2] = (struct memory_range){ elsewhere, MIN(size, 128), data };

	enum profd_stack_end end = unwind_snapshot(&snapshot, &code.finder, &stack);
	assert(stack.count >= 1 && stack.frames[0].address == snapshot.pc);
	assert(end != PROFD_STACK_ROOT || stack.frames[stack.count - 1].region->rules);
	for (size_t i = 1; i < stack.count; i++)
		assert(stack.frames[i].region);
	return 0;
}
