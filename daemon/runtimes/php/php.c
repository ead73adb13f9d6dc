/* PHP. Its walker lists the frames of each sample, and describes their functions. */
#include "daemon/wire/php.h"

#include "daemon/runtimes/interpreter.h"
#include "daemon/symbols/section.h"

static const struct php_version {
	const char *build; /* as extensions must state it; each program holds the text */
	uint16_t current_frame;
	struct php_layout layout;
} versions[] = {
	/* 8.5, 8.4, 8.3 and 8.2. */
	{ "API20250925,NTS", 512, { .opcode_count = 96, 104, .file = 168, .first_line = 176 } },
	{ "API20240924,NTS", 488, { .opcode_count = 96, 104, .file = 168, .first_line = 176 } },
	{ "API20230831,NTS", 488, { .opcode_count = 76, 80, .file = 144, .first_line = 152 } },
	{ "API20220829,NTS", 488, { .opcode_count = 80, 88, .file = 152, .first_line = 160 } },
};

struct php_build {
	bool is_known;
	struct php_process process;
};

/* Before 8.4 all the closures of a namespace have one name, and so would share a row in reports. */
static void put_name(struct buffer *out, const char *scope, const char *name,
		     const struct walk_function *function)
{
	const char *closure = strstr(name, "{closure}");

	buffer_printf(out, "%s%s", scope, *scope ? "::" : "");
	if (closure)
		buffer_printf(out, "%.*s{closure:%u}", *scope ? 0 : (int)(closure - name), name,
			      function->first_line);
	else
		buffer_put_text(out, *name ? name : "{main}");
}

static const struct language php = { "PHP", "[php]", "[php jit]", put_name };

static const struct php_version *find_version(const struct elf_file *file)
{
	AUTO(section_deinit) struct section constants;

	section_init(&constants, file, elf_file_section(file, ".rodata"));
	for (size_t i = 0; file->word_size == sizeof(uint64_t) && i < ARRAY_SIZE(versions); i++)
		if (section_may_hold(&constants, versions[i].build))
			return &versions[i];
	return NULL;
}

static void *recognise(struct binary *binary)
{
	uint64_t interpreter, globals;

	if (!binary_find_symbol(binary, "zend_execute_ex", &globals) ||
	    !binary_find_symbol(binary, "execute_ex", &interpreter))
		return NULL;

	struct php_build *build = calloc(1, sizeof(*build));
	const struct php_version *version = binary_find_symbol(binary, "executor_globals", &globals)
						    ? find_version(binary_file(binary))
						    : NULL;

	if (build && version)
		*build = (struct php_build){
			true, { globals + version->current_frame, interpreter, version->layout }
		};
	return build;
}

static void attach(struct runtime *runtime, const struct runtime_image *image)
{
	const struct php_build *build = image->layout;
	struct php_process process = build->process;
	struct walker_assignment assignment = { .walker = WALKER_PHP };

	if (!build->is_known) {
		publisher_notice(runtime->host->publisher, PROFD_ERROR_RUNTIME_HINT,
				 "only native frames are shown for this PHP, which is thread-safe "
				 "or not one of 8.2 to 8.5");
		return;
	}
	process.current_frame += image->bias;
	process.interpreter += image->bias;
	memcpy(assignment.layout, &process, sizeof(process));
	interpreter_attach(runtime, &php, image, &assignment, process.interpreter);
}

static int take_description(struct runtime *runtime, struct cursor bytes)
{
	return interpreter_take_description(runtime, &php, bytes);
}

static uint32_t locate_walked(struct runtime *runtime, const struct walk_entry *entry)
{
	return interpreter_locate(runtime, &php, entry);
}

/* That of nearly all of the function at @entry, but for its ends and calls with many arguments. */
static bool find_usual_rule(struct unwind_rules *rules, uint64_t entry, struct frame_rule *ret)
{
	struct function function;

	if (!unwind_rules_find_function(rules, entry, &function))
		return false;
	rule_init(ret, RULE_UNKNOWN);
	for (uint64_t eighth = 1; eighth < 8; eighth++) {
		const struct frame_rule *rule =
			unwind_rules_find(rules, entry + function.size * eighth / 8, false);

		if (rule->kind == RULE_FRAME && rule_size(rule) == rule_size(ret) &&
		    !memcmp(rule, ret, rule_size(rule)))
			return true;
		memcpy(ret, rule, rule_size(rule));
	}
	return false;
}

/*
 * The interpreter jumps to compiled code, which goes on in its frame. That code lies in opcache's
 * shared memory, unlike that of regular expressions.
 */
static int step_generated(struct runtime *runtime, const struct runtime_process *process,
			  struct walk *walk, struct unwound_frame *frame, int *ret_step)
{
	uint64_t entry = interpreter_code_address(runtime, process);
	const struct code_region *code = entry ? walk_find_region(walk, entry) : NULL;
	struct frame_rule rule;

	if (!code || !code->rules || !container_of(frame->region, struct region, code)->is_shared ||
	    !find_usual_rule(code->rules, entry - code->bias, &rule))
		return 0;
	interpreter_leave_jit_frame(runtime, &php, code, &rule, walk, frame);
	*ret_step = 0;
	return 0;
}

const struct runtime_type php_runtime = {
	.size = sizeof(struct interpreter),
	.deinit = interpreter_deinit,
	.own_heaps = OWN_HEAPS({ .file_names = "?(lib)php?(-fpm|-cgi)*([.0-9])?(.so)",
				 .with_sampler = HEAP_NOT_SEEN("PHP") }),
	.file_names = (const char *const[]){ "php*", "libphp*", NULL },
	.recognise = recognise,
	.attach = attach,
	.walker = WALKER_PHP,
	.take_description = take_description,
	.locate_walked = locate_walked,
	.step_generated = step_generated,
	.fork = interpreter_fork,
	.exit = interpreter_exit,
};
