/* The HotSpot JVM. Its stacks are walked and named from its own tables, without BPF. */
#include "daemon/runtimes/hotspot/frames.h"

#include "common/clock.h"
#include "daemon/target/proc_files.h"

/*
 * A JVM that has just shown new code is likely to show more, and may free it at any time. A young
 * one may soon end, and the samples since its last reading then have no names.
 */
#define HASTE_NS NS_PER_S

struct hotspot {
	struct runtime runtime;
	struct map by_pid;
	struct epoch_map nameless;
	uint64_t haste_until_ns;
	bool explained_inlining;
};

static struct hotspot *hotspot_of(struct runtime *runtime)
{
	return container_of(runtime, struct hotspot, runtime);
}

static void deinit(struct runtime *runtime)
{
	struct hotspot *hotspot = hotspot_of(runtime);

	map_for_each(entry, &hotspot->by_pid)
		jvm_destroy(entry->pointer);
	map_deinit(&hotspot->by_pid);
	epoch_map_deinit(&hotspot->nameless);
}

static void *recognise(struct binary *binary)
{
	struct jvm_symbols symbols = { 0 };
	const struct {
		const char *name;
		uint64_t *address;
	} needed[] = {
		{ "gHotSpotVMStructs", &symbols.tables[JVM_STRUCTS] },
		{ "gHotSpotVMTypes", &symbols.tables[JVM_TYPES] },
		{ "gHotSpotVMStructEntryArrayStride", &symbols.strides[JVM_STRUCTS] },
		{ "gHotSpotVMTypeEntryArrayStride", &symbols.strides[JVM_TYPES] },
		{ "gHotSpotVMStructEntryTypeNameOffset", &symbols.columns[JVM_COLUMN_TYPE] },
		{ "gHotSpotVMStructEntryFieldNameOffset", &symbols.columns[JVM_COLUMN_FIELD] },
		{ "gHotSpotVMStructEntryTypeStringOffset",
		  &symbols.columns[JVM_COLUMN_FIELD_TYPE] },
		{ "gHotSpotVMStructEntryIsStaticOffset", &symbols.columns[JVM_COLUMN_IS_STATIC] },
		{ "gHotSpotVMStructEntryOffsetOffset", &symbols.columns[JVM_COLUMN_OFFSET] },
		{ "gHotSpotVMStructEntryAddressOffset", &symbols.columns[JVM_COLUMN_ADDRESS] },
		{ "gHotSpotVMTypeEntryTypeNameOffset", &symbols.columns[JVM_COLUMN_SIZED_TYPE] },
		{ "gHotSpotVMTypeEntrySizeOffset", &symbols.columns[JVM_COLUMN_SIZE] },
		{ "JNI_CreateJavaVM", &symbols.entry_point },
	};

	for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
		if (!binary_find_symbol(binary, needed[i].name, needed[i].address))
			return NULL;
	if (!binary_find_symbol(binary, "_ZN14NMethodSweeper11_traversalsE", &symbols.sweeps))
		binary_find_symbol(binary, "_ZN9CodeCache9_gc_epochE", &symbols.marking_epoch);
	if (!binary_find_symbol(binary, "_ZN11JvmtiExport19_redefinition_countE",
				&symbols.redefinitions))
		binary_find_symbol(binary, "_ZN11JvmtiExport22_has_redefined_a_classE",
				   &symbols.has_redefined);

	struct jvm_symbols *copy = malloc(sizeof(symbols));

	if (copy)
		*copy = symbols;
	return copy;
}

static void forget(struct runtime *runtime, uint32_t pid)
{
	struct map *by_pid = &hotspot_of(runtime)->by_pid;

	jvm_destroy(map_get_pointer(by_pid, pid));
	map_remove(by_pid, pid);
}

static void attach(struct runtime *runtime, const struct runtime_image *image)
{
	const struct jvm_symbols *symbols = image->layout;
	struct map *by_pid = &hotspot_of(runtime)->by_pid;
	struct jvm *jvm = map_get_pointer(by_pid, image->pid);

	if (runtime->host->target->machine != MACHINE_X86_64) {
		publisher_notice(runtime->host->publisher, PROFD_ERROR_RUNTIME_HINT,
				 "Java stacks are not supported on this architecture: they need "
				 "-XX:+PreserveFramePointer, and their names need a perf map");
		return;
	}
	if (jvm && jvm_entry_point(jvm) == image->bias + symbols->entry_point)
		return;
	forget(runtime, image->pid);
	hotspot_of(runtime)->haste_until_ns = runtime_host_now_ns(runtime->host) + HASTE_NS;
	jvm = jvm_create(runtime->host, image);
	if (!jvm || map_set_pointer(by_pid, image->pid, jvm))
		jvm_destroy(jvm);
	else if (image->found_at_attach)
		jvm_fetch(jvm);
}

static bool is_starting(struct runtime *runtime)
{
	map_for_each(entry, &hotspot_of(runtime)->by_pid)
		if (jvm_is_starting(entry->pointer))
			return true;
	return false;
}

/* The JVM tells the kernel each thread's name, so only one that was cut short need be read. */
static int name_thread(struct runtime *runtime, const struct runtime_process *process,
		       const struct runtime_thread *thread, const char **ret_name)
{
	if (strlen(thread->kernel_name) < THREAD_NAME_BYTES - 1)
		return 0;

	struct jvm *jvm = map_get_pointer(&hotspot_of(runtime)->by_pid, process->pid);

	return jvm ? jvm_name_thread(jvm, thread, ret_name) : 0;
}

static void explain_inlining(struct hotspot *hotspot)
{
	hotspot->explained_inlining = true;
	publisher_notice(
		hotspot->runtime.host->publisher, PROFD_ERROR_RUNTIME_HINT,
		"a compiled Java method's own time includes what it has inlined, and has no "
		"lines: for those, start the JVM with -XX:+UnlockDiagnosticVMOptions "
		"-XX:+DebugNonSafepoints");
}

static int step_generated(struct runtime *runtime, const struct runtime_process *process,
			  struct walk *walk, struct unwound_frame *frame, int *ret_step)
{
	struct hotspot *hotspot = hotspot_of(runtime);
	struct jvm *jvm = map_get_pointer(&hotspot->by_pid, process->pid);

	if (!jvm || walk->abi->machine != MACHINE_X86_64)
		return 0;

	int result = jvm_catch_up(jvm);
	const struct jvm_layout *layout = jvm_layout(jvm);

	if (result || !layout || !jvm_find_heap(layout, frame->address))
		return result;

	const struct jvm_namer namer = { runtime->host->publisher, jvm, &hotspot->nameless };
	bool lacks_lines = !walk->returned && !layout->describes_every_pc;

	*ret_step = jvm_step(&namer, walk, frame);
	if (lacks_lines && !hotspot->explained_inlining) {
		const struct jvm_blob *blob = jvm_find_blob(jvm, frame->address);

		if (blob && blob->kind == JVM_BLOB_METHOD)
			explain_inlining(hotspot);
	}
	if (jvm_is_young(jvm) || jvm_misses_new_code(jvm))
		hotspot->haste_until_ns = runtime_host_now_ns(runtime->host) + HASTE_NS;
	if (!jvm_has_misses(jvm))
		return 0;
	jvm_foresee_misses(jvm, walk->snapshot, frame->stack_pointer);
	return jvm_fetch(jvm);
}

/* A JVM's first stubs run before it can be read. Nobody should be told to get a map for them. */
static int locate_generated(struct runtime *runtime, const struct runtime_process *process,
			    const struct unwound_frame *frame, uint32_t *ret_location)
{
	struct hotspot *hotspot = hotspot_of(runtime);
	struct jvm *jvm = map_get_pointer(&hotspot->by_pid, process->pid);

	if (jvm && jvm_is_booting(jvm))
		*ret_location = jvm_locate_nameless(
			&(struct jvm_namer){ runtime->host->publisher, jvm, &hotspot->nameless });
	return 0;
}

/* A JVM that the old program had not loaded was attached ahead of this exec, and comes after it. */
static int follow_exec(struct runtime *runtime, const struct runtime_process *process)
{
	const struct jvm *jvm = map_get_pointer(&hotspot_of(runtime)->by_pid, process->pid);

	if (jvm && address_space_find(process->space, jvm_entry_point(jvm)))
		forget(runtime, process->pid);
	return 0;
}

static void follow_exit(struct runtime *runtime, const struct runtime_process *process)
{
	forget(runtime, process->pid);
}

static bool is_in_haste(struct runtime *runtime)
{
	return runtime_host_now_ns(runtime->host) < hotspot_of(runtime)->haste_until_ns;
}

static void maintain(struct runtime *runtime)
{
	map_for_each(entry, &hotspot_of(runtime)->by_pid)
		jvm_maintain(entry->pointer);
}

const struct runtime_type hotspot_runtime = {
	.size = sizeof(struct hotspot),
	.deinit = deinit,
	.own_heaps = OWN_HEAPS({ .file_names = "libjvm.so", HEAP_SEEN_BY_ATTACH("the JVM") }),
	.file_names = (const char *const[]){ "libjvm.so", NULL },
	.recognise = recognise,
	.attach = attach,
	.is_starting = is_starting,
	.step_generated = step_generated,
	.locate_generated = locate_generated,
	.name_thread = name_thread,
	.exec = follow_exec,
	.exit = follow_exit,
	.is_in_haste = is_in_haste,
	.maintain = maintain,
};
