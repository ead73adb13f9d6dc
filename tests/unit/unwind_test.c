/* Walks this process's own stacks, and compares with backtrace(). */
#include <dwarf.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <ucontext.h>

#include "common/macros.h"
#include "daemon/unwind/expression.h"
#include "daemon/unwind/instruction.h"
#include "tests/unit/own_code.h"
#include "tests/unit/unit.h"

#define FRAME __attribute__((noinline))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")
#define STACK_BYTES (4 * MIB)
#define SIDE_STACK_BYTES (256 * KIB)

/* A thread runs on @stacks[0], and may move to @stacks[1]. */
struct scene {
	struct own_code code;
	void (*play)(struct scene *scene);
	int depth;
	uint8_t *stacks[2];
	uint8_t *copies[2];
	struct snapshot snapshot;
	void *truth[PROFD_MAX_FRAMES];
	size_t truth_count;
	struct unwound_stack stack;
};

/* Sanitizers object to reading the whole of a live stack. */
static __attribute__((no_sanitize_address)) void copy_stack(uint8_t *to, const uint8_t *from,
							    size_t size)
{
	for (size_t i = 0; i < size / sizeof(uint64_t); i++)
		((uint64_t *)to)[i] = ((const volatile uint64_t *)from)[i];
}

static void take_registers(struct snapshot *snapshot, const mcontext_t *context)
{
#ifdef __x86_64__
	static const int slots[] = { [X86_RBX] = REG_RBX,
				     [X86_RBP] = REG_RBP,
				     [X86_RSP] = REG_RSP,
				     [X86_R12] = REG_R12,
				     REG_R13,
				     REG_R14,
				     REG_R15 };

	*snapshot = (struct snapshot){ MACHINE_X86_64, context->gregs[REG_RIP] };
	for (size_t i = 0; i < ARRAY_SIZE(slots); i++)
		snapshot->registers[i] = context->gregs[slots[i]];
#else
	*snapshot = (struct snapshot){ MACHINE_ARM64, context->pc };
	memcpy(snapshot->registers, context->regs, sizeof(context->regs));
	snapshot->registers[ARM64_SP] = context->sp;
#endif
	const struct abi *abi = abi_of(snapshot->machine);
	snapshot->known = abi->callee_saved | REGISTER_BIT(abi->stack_pointer);
}

static FRAME void capture(struct scene *scene)
{
	const size_t sizes[] = { STACK_BYTES, SIDE_STACK_BYTES };
	ucontext_t context;

	scene->truth_count = (size_t)backtrace(scene->truth, PROFD_MAX_FRAMES);
	getcontext(&context);
	take_registers(&scene->snapshot, &context.uc_mcontext);
	for (size_t i = 0; i < 2; i++) {
		copy_stack(scene->copies[i], scene->stacks[i], sizes[i]);
		scene->snapshot.ranges[scene->snapshot.range_count++] =
			(struct memory_range){ (uintptr_t)scene->stacks[i], sizes[i],
					       scene->copies[i] };
	}
}

static void *run_scene(void *scene)
{
	((struct scene *)scene)->play(scene);
	return NULL;
}

static void stage(struct scene *scene, void (*play)(struct scene *), int depth)
{
	pthread_attr_t attributes;
	pthread_t thread;

	scene->play = play;
	scene->depth = depth;
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, scene->stacks[0], STACK_BYTES);
	assert_int_equal(pthread_create(&thread, &attributes, run_scene, scene), 0);
	pthread_join(thread, NULL);
	pthread_attr_destroy(&attributes);
}

static int set_up(void **state)
{
	struct scene *scene = calloc(1, sizeof(*scene));

	assert_non_null(scene);
	own_code_init(&scene->code);
	for (int i = 0; i < 2; i++) {
		scene->stacks[i] = aligned_alloc(64 * KIB, i ? SIDE_STACK_BYTES : STACK_BYTES);
		scene->copies[i] = malloc(i ? SIDE_STACK_BYTES : STACK_BYTES);
	}
	*state = scene;
	return 0;
}

static int tear_down(void **state)
{
	struct scene *scene = *state;

	own_code_deinit(&scene->code);
	for (int i = 0; i < 2; i++) {
		free(scene->stacks[i]);
		free(scene->copies[i]);
	}
	free(scene);
	return 0;
}

static enum profd_stack_end walk(struct scene *scene)
{
	return unwind_snapshot(&scene->snapshot, &scene->code.finder, &scene->stack);
}

/* From the outermost frame in, since a sanitizer adds a frame to backtrace(). */
static void assert_whole_and_true(struct scene *scene)
{
	assert_int_equal(walk(scene), PROFD_STACK_ROOT);
	assert_in_range(scene->truth_count - scene->stack.count, 0, 1);
	for (size_t i = 1; i < scene->stack.count; i++) {
		const struct unwound_frame *frame = &scene->stack.frames[scene->stack.count - i];

		assert_in_range((uintptr_t)scene->truth[scene->truth_count - i] - frame->address, 0,
				1);
		assert_false(frame->guessed);
	}
}

static FRAME void recurse(struct scene *scene)
{
	if (scene->depth-- > 0)
		recurse(scene);
	else
		capture(scene);
	KEEP(scene);
}

static void test_depth_up_to_the_limit(void **state)
{
	struct scene *scene = *state;

	stage(scene, recurse, 4000);
	assert_whole_and_true(scene);
	assert_true(scene->stack.count > 4000);

	stage(scene, recurse, PROFD_MAX_FRAMES);
	assert_int_equal(walk(scene), PROFD_STACK_TOO_DEEP);
	assert_int_equal(scene->stack.count, PROFD_MAX_FRAMES);
}

/* gcc describes this frame with expressions, and needs the frame pointer restored to leave it. */
static FRAME void realign(struct scene *scene)
{
	_Alignas(64) char aligned[64];
	char variable[scene->depth + 1];

	KEEP(aligned);
	KEEP(variable);
	recurse(scene);
	KEEP(scene);
}

#ifdef __x86_64__
/* As in OpenSSL: the old stack pointer is kept in the realigned frame. */
void call_like_openssl(struct scene *scene, void (*callee)(struct scene *));
__asm__(".text; call_like_openssl: .cfi_startproc\n"
	"mov %rsp, %rax; .cfi_def_cfa_register rax\n"
	"push %rbp; .cfi_offset rbp, -16\n"
	"sub $200, %rsp; and $-128, %rsp; mov %rax, 40(%rsp)\n"
	".cfi_escape 0x0f, 5, 0x77, 40, 0x06, 0x23, 8\n"
	"xor %ebp, %ebp; call *%rsi\n"
	"mov 40(%rsp), %rsp; mov -8(%rsp), %rbp; ret; .cfi_endproc");

static void through_assembly(struct scene *scene)
{
	call_like_openssl(scene, realign);
	KEEP(alloca((size_t)scene->depth + 2));
}
#else
#define through_assembly realign
#endif

static void test_expressions(void **state)
{
	stage(*state, through_assembly, 2);
	assert_whole_and_true(*state);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
	realign(info->si_value.sival_ptr);
}

static void signal_on_side_stack(struct scene *scene)
{
	struct sigaction action = { .sa_sigaction = on_signal,
				    .sa_flags = SA_SIGINFO | SA_ONSTACK };
	stack_t previous;

	sigaltstack(&(stack_t){ .ss_sp = scene->stacks[1], .ss_size = SIDE_STACK_BYTES },
		    &previous);
	sigaction(SIGUSR1, &action, NULL);
	pthread_sigqueue(pthread_self(), SIGUSR1, (union sigval){ .sival_ptr = scene });
	sigaltstack(&previous, NULL);
}

static void test_signal_on_another_stack(void **state)
{
	struct scene *scene = *state;

#ifndef __x86_64__
	skip(); /* the trampoline is in the vDSO, which has no file */
#endif
	stage(scene, signal_on_side_stack, 3);
	assert_whole_and_true(scene);

	scene->snapshot.ranges[0].size = 0;
	assert_int_equal(walk(scene), PROFD_STACK_UNREADABLE);
}

static void run_fiber(struct scene *scene)
{
	ucontext_t fiber, back;

	getcontext(&fiber);
	fiber.uc_stack = (stack_t){ .ss_sp = scene->stacks[1], .ss_size = SIDE_STACK_BYTES };
	fiber.uc_link = &back;
	makecontext(&fiber, (void (*)(void))recurse, 1, scene);
	swapcontext(&back, &fiber);
}

static void test_fiber(void **state)
{
	struct scene *scene = *state;

	stage(scene, run_fiber, 3);
	assert_int_equal(walk(scene), PROFD_STACK_ROOT);
	assert_int_equal(scene->stack.count, 1 + 4 + 1);
}

static void test_lost_memory_is_never_a_root(void **state)
{
	struct scene *scene = *state;
	struct memory_range *range = &scene->snapshot.ranges[0];

	stage(scene, recurse, 1000);
	assert_whole_and_true(scene);

	uint64_t first = scene->stack.frames[0].stack_pointer;
	uint64_t last = scene->stack.frames[scene->stack.count - 2].stack_pointer;
	for (uint64_t cut = last; cut >= first; cut -= 8) {
		range->size = cut - range->address;
		assert_int_equal(walk(scene), PROFD_STACK_UNREADABLE);
	}

	/* Capture leaves zeros for a page that it cannot read. */
	range->size = STACK_BYTES;
	for (uint64_t page = last / (4 * KIB); page >= first / (4 * KIB); page--) {
		memset(scene->copies[0] + (page * 4 * KIB - range->address), 0, 4 * KIB);
		assert_int_equal(walk(scene), PROFD_STACK_UNREADABLE);
	}
}

static void test_missing_registers_and_machines(void **state)
{
	struct scene *scene = *state;
	const struct abi *abi;

	stage(scene, realign, 0);
	abi = abi_of(scene->snapshot.machine);
	assert_whole_and_true(scene);

	scene->snapshot.known = REGISTER_BIT(abi->stack_pointer);
	enum profd_stack_end end = walk(scene);
	assert_true(end == PROFD_STACK_PARTIAL || end == PROFD_STACK_ROOT);

	scene->snapshot.pc = GENERATED_START;
	scene->snapshot.range_count = 0;
	assert_int_equal(walk(scene), PROFD_STACK_PARTIAL);

	scene->snapshot.machine = MACHINE_32_BIT;
	assert_int_equal(walk(scene), PROFD_STACK_UNSUPPORTED);
	assert_int_equal(scene->stack.count, 1);
	assert_int_equal(scene->stack.frames[0].address, GENERATED_START);
}

/* A search that compares addresses never ends where they wrap around. */
static void test_stack_at_the_ends_of_the_address_space(void **state)
{
	struct scene *scene = *state;
	struct snapshot *snapshot = &scene->snapshot;

	stage(scene, realign, 0);

	const struct abi *abi = abi_of(snapshot->machine);
	uint64_t return_address = (uintptr_t)scene->truth[1];

	snapshot->pc = GENERATED_START;
	snapshot->known = REGISTER_BIT(abi->stack_pointer);
	snapshot->range_count = 1;
	for (uint64_t sp = -(uint64_t)(9 * KIB); sp != KIB; sp++) {
		snapshot->registers[abi->stack_pointer] = sp;
		snapshot->ranges[0] = (struct memory_range){ sp + 16, sizeof(return_address),
							     (const uint8_t *)&return_address };
		assert_int_not_equal(walk(scene), PROFD_STACK_ROOT);
	}
}

static void test_cache_is_bounded(void **state)
{
	struct scene *scene = *state;

	vector_for_each(object, &scene->code.objects) {
		struct code_region *libc = &object->region;
		uint64_t address = (uintptr_t)libc->start - libc->bias, asked = 0;
		struct function function;

		for (; object->is_libc && asked < 140000; address++) {
			if (unwind_rules_find_function(libc->rules, address, &function)) {
				assert_int_not_equal(
					unwind_rules_find(libc->rules, address, false)->kind,
					RULE_UNKNOWN);
				asked++;
			}
		}
		assert_true(!object->is_libc || unwind_rules_memory_bytes(libc->rules) < 4 * MIB);
	}
}

/* A wrong length anywhere would make the decoder overshoot a function's end. */
static void test_instructions_of_libc(void **state)
{
	struct scene *scene = *state;
	mcontext_t none = { 0 };
	size_t functions = 0, misread = 0;

	take_registers(&scene->snapshot, &none);
	vector_for_each(object, &scene->code.objects) {
		const struct code_region *libc = &object->region;
		struct code code = {
			{ libc->start, libc->end - libc->start, (const uint8_t *)libc->start }
		}; /* NOLINT(performance-no-int-to-ptr) */
		struct instruction instruction;
		struct function function;

		for (uint64_t at = libc->start; object->is_libc && at < libc->end; at++) {
			if (!unwind_rules_find_function(libc->rules, at - libc->bias, &function))
				continue;
			uint64_t end = at + function.size;
			while (at < end && instruction_decode(abi_of(scene->snapshot.machine),
							      &code, at, &instruction))
				at += instruction.size;
			functions++;
			misread += at != end;
			at = end - 1;
		}
	}
	assert_true(functions > 2000);
	assert_in_range(misread, 0, 1); /* __restore_rt's entry starts a byte early */
}

/* Gives INT64_MIN for an expression that is refused. */
static int64_t value_of(const uint8_t *code, size_t size)
{
	struct operation operations[RULE_MAX_OPERATIONS] = { { DW_OP_call_frame_cfa } };
	const struct expression_context context = { .cfa = 1000 };
	size_t count = 1;
	uint64_t value;

	if (!expression_decode(cursor_over(code, size), operations, ARRAY_SIZE(operations), &count))
		return INT64_MIN;
	assert_int_equal(expression_evaluate(operations, count, &context, &value), 0);
	return (int64_t)value;
}

#define VALUE_OF(...) value_of((uint8_t[]){ __VA_ARGS__ }, sizeof((uint8_t[]){ __VA_ARGS__ }))

static void test_constants_and_branches_are_decoded(void **state)
{
	assert_int_equal(VALUE_OF(DW_OP_const1u, 0xfe), 254);
	assert_int_equal(VALUE_OF(DW_OP_const1s, 0xfe, DW_OP_plus), 998);
	assert_int_equal(VALUE_OF(DW_OP_const2s, 0, 0xff), -256);
	assert_int_equal(VALUE_OF(DW_OP_const4u, 1, 0, 1, 0), 65537);
	assert_int_equal(VALUE_OF(DW_OP_const8s, [1 ... 8] = 0xff), -1);
	assert_int_equal(VALUE_OF(DW_OP_consts, 0x80, 0x7f), -128);
	assert_int_equal(VALUE_OF(DW_OP_skip, 2, 0, DW_OP_const1u, 7), 1000);
	/* It takes 100 from the CFA until nothing is left, and then gives 5. */
	assert_int_equal(VALUE_OF(DW_OP_const1u, 100, DW_OP_minus, DW_OP_dup, DW_OP_bra, 0xf9, 0xff,
				  DW_OP_plus_uconst, 5),
			 5);
	assert_int_equal(VALUE_OF(DW_OP_skip, 1, 0, DW_OP_const1u, 7), INT64_MIN);
	assert_int_equal(VALUE_OF(DW_OP_const4u, 0, 0, 0, 0x80), INT64_MIN);
	assert_int_equal(VALUE_OF(DW_OP_const2u, 1), INT64_MIN);
	assert_int_equal(VALUE_OF([0 ... RULE_MAX_OPERATIONS - 1] = DW_OP_nop), INT64_MIN);
}

#define SCENE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

UNIT_MAIN(SCENE_TEST(test_depth_up_to_the_limit), SCENE_TEST(test_expressions),
	  SCENE_TEST(test_signal_on_another_stack), SCENE_TEST(test_fiber),
	  SCENE_TEST(test_lost_memory_is_never_a_root),
	  SCENE_TEST(test_missing_registers_and_machines),
	  SCENE_TEST(test_stack_at_the_ends_of_the_address_space),
	  SCENE_TEST(test_cache_is_bounded), SCENE_TEST(test_instructions_of_libc),
	  cmocka_unit_test(test_constants_and_branches_are_decoded))
