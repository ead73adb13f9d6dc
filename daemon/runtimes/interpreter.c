#include "daemon/runtimes/interpreter.h"

#include "daemon/runtimes/required_walker.h"

static struct interpreter *interpreter_of(struct runtime *runtime)
{
	return container_of(runtime, struct interpreter, runtime);
}

void interpreter_deinit(struct runtime *runtime)
{
	struct interpreter *interpreter = interpreter_of(runtime);

	described_functions_deinit(&interpreter->functions);
	map_deinit(&interpreter->code_by_pid);
	epoch_map_deinit(&interpreter->jit_location);
}

uint64_t interpreter_code_address(struct runtime *runtime, const struct runtime_process *process)
{
	return map_get(&interpreter_of(runtime)->code_by_pid, process->pid);
}

int interpreter_fork(struct runtime *runtime, const struct runtime_process *parent,
		     const struct runtime_process *child)
{
	uint64_t address = interpreter_code_address(runtime, parent);

	return address ? map_set(&interpreter_of(runtime)->code_by_pid, child->pid, address) : 0;
}

void interpreter_exit(struct runtime *runtime, const struct runtime_process *process)
{
	map_remove(&interpreter_of(runtime)->code_by_pid, process->pid);
}

void interpreter_attach(struct runtime *runtime, const struct language *language,
			const struct runtime_image *image,
			const struct walker_assignment *assignment, uint64_t code_address)
{
	/* Without the walker, a perf map may be all that names the generated code. */
	if (require_walker(runtime->host, language->name, image, assignment))
		map_set(&interpreter_of(runtime)->code_by_pid, image->pid, code_address);
}

int interpreter_take_description(struct runtime *runtime, const struct language *language,
				 struct cursor bytes)
{
	return language_add_function(language, &interpreter_of(runtime)->functions,
				     runtime->host->publisher->now_ns, bytes);
}

uint32_t interpreter_locate(struct runtime *runtime, const struct language *language,
			    const struct walk_entry *entry)
{
	struct publisher *publisher = runtime->host->publisher;
	struct described_function *function =
		described_functions_find(&interpreter_of(runtime)->functions, entry->value);

	if (!function)
		return locate_undescribed(&publisher->catalog, language->own_code);
	return described_function_locate(function, publisher, (uint32_t)MAX(entry->position, 0));
}

static uint32_t add_jit_location(struct catalog *catalog, const struct language *language)
{
	const struct profd_mapping mapping = { .kind = PROFD_MAPPING_JIT,
					       .path = catalog_add_text(catalog, "[jit]") };
	const struct profd_symbol symbol = { .mapping = catalog_add_mapping(catalog, &mapping),
					     .name = catalog_add_text(catalog,
								      language->jit_code) };
	const struct profd_location location = { .mapping = symbol.mapping,
						 .symbol = catalog_add_symbol(catalog, &symbol),
						 .final = true };

	return catalog_put_location(catalog, &location);
}

void interpreter_leave_jit_frame(struct runtime *runtime, const struct language *language,
				 const struct code_region *interpreter, struct frame_rule *rule,
				 struct walk *walk, struct unwound_frame *frame)
{
	struct epoch_map *known = &interpreter_of(runtime)->jit_location;
	struct publisher *publisher = runtime->host->publisher;
	struct walk trial = *walk;

	/* Around some calls, generated code pushes more than its usual frame. */
	rule->flags |= RULE_GUESSED;
	if (walk_step_by_guess(&trial, rule) || trial.region != interpreter)
		return;
	*walk = trial;
	frame->location = epoch_map_get(known, publisher, 0)
				  ?: epoch_map_set(known, publisher, 0,
						   add_jit_location(&publisher->catalog, language));
}
