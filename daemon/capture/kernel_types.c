#include "daemon/capture/kernel_types.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "common/buffer.h"
#include "common/map.h"
#include "common/vector.h"

/* The kernel's own BTF, which is trusted. */
struct kernel_types {
	uint8_t *bytes;
	size_t size;
	const char *strings;
	VECTOR(uint32_t) offsets; /* in @bytes, by id */
};

struct wanted_type {
	char name[64];
	unsigned kind;
	struct bpf_program *program; /* that attaches to it; otherwise it is copied */
};

struct excerpt {
	const struct kernel_types *from;
	VECTOR(struct wanted_type) wanted;
	VECTOR(uint32_t) originals; /* the kernel's id of each type here */
	struct map ids;             /* the other way */
	struct buffer types;
	struct buffer strings;
	int error;
};

/* Where each kind of program attaches: to the type with this prefix before the section's rest. */
static const struct {
	const char *section;
	const char *prefix;
	unsigned kind;
	enum bpf_attach_type attach_type;
} hooks[] = {
	{ "tp_btf/", "btf_trace_", BTF_KIND_TYPEDEF, BPF_TRACE_RAW_TP },
	{ "iter/", "bpf_iter_", BTF_KIND_FUNC, BPF_TRACE_ITER },
	{ "iter.s/", "bpf_iter_", BTF_KIND_FUNC, BPF_TRACE_ITER },
};

/* libbpf reads all the kernel's types unless a program has a target. So that carries the id. */
static int use_target_as_type(struct bpf_program *program, struct bpf_prog_load_opts *options,
			      long hook)
{
	options->attach_btf_id = options->attach_prog_fd;
	options->attach_prog_fd = 0;
	if (strstr(hooks[hook].section, ".s/"))
		options->prog_flags |= BPF_F_SLEEPABLE;
	return 0;
}

static void register_hooks(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++) {
		LIBBPF_OPTS(libbpf_prog_handler_opts, options, .cookie = (long)i,
			    .prog_prepare_load_fn = use_target_as_type);

		libbpf_register_prog_handler(hooks[i].section, BPF_PROG_TYPE_TRACING,
					     hooks[i].attach_type, &options);
	}
}

void kernel_types_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, register_hooks);
}

static int kernel_types_init(struct kernel_types *types)
{
	AUTO_CLOSE int fd = open("/sys/kernel/btf/vmlinux", O_RDONLY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status))
		return -errno;

	size_t size = (size_t)status.st_size;
	uint8_t *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	size_t present = bytes == MAP_FAILED ? 0 : size;

	/* It can be mapped only since Linux 6.16. */
	if (!present)
		bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	if (bytes == MAP_FAILED)
		return -errno;
	*types = (struct kernel_types){ bytes, size };
	while (present < size) {
		ssize_t count = read(fd, bytes + present, size - present);

		if (count <= 0)
			return -EIO;
		present += (size_t)count;
	}
	return 0;
}

static void kernel_types_deinit(struct kernel_types *types)
{
	if (types->bytes)
		munmap(types->bytes, types->size);
	vector_deinit(&types->offsets);
}

/* With what follows it; 0 for a kind that is newer than we are. */
static size_t type_bytes(const struct btf_type *type)
{
	static const struct {
		uint8_t fixed, each;
	} tails[BTF_KIND_ENUM64 + 1] = {
		[BTF_KIND_INT] = { sizeof(uint32_t) },
		[BTF_KIND_ARRAY] = { sizeof(struct btf_array) },
		[BTF_KIND_STRUCT] = { 0, sizeof(struct btf_member) },
		[BTF_KIND_UNION] = { 0, sizeof(struct btf_member) },
		[BTF_KIND_ENUM] = { 0, sizeof(struct btf_enum) },
		[BTF_KIND_FUNC_PROTO] = { 0, sizeof(struct btf_param) },
		[BTF_KIND_VAR] = { sizeof(struct btf_var) },
		[BTF_KIND_DATASEC] = { 0, sizeof(struct btf_var_secinfo) },
		[BTF_KIND_DECL_TAG] = { sizeof(struct btf_decl_tag) },
		[BTF_KIND_ENUM64] = { 0, sizeof(struct btf_enum64) },
	};
	unsigned kind = btf_kind(type);

	if (kind >= ARRAY_SIZE(tails))
		return 0;
	return sizeof(*type) + tails[kind].fixed + (size_t)tails[kind].each * btf_vlen(type);
}

static void excerpt_deinit(struct excerpt *excerpt)
{
	vector_deinit(&excerpt->wanted);
	vector_deinit(&excerpt->originals);
	map_deinit(&excerpt->ids);
	buffer_deinit(&excerpt->types);
	buffer_deinit(&excerpt->strings);
}

static int want_structures(struct excerpt *excerpt, const struct btf *own)
{
	for (uint32_t id = 1; id < btf__type_cnt(own); id++) {
		const struct btf_type *type = btf__type_by_id(own, id);
		const char *name = btf__name_by_offset(own, type->name_off);
		struct wanted_type wanted = { .kind = BTF_KIND_STRUCT };

		if (!btf_is_struct(type) || !*name)
			continue;
		snprintf(wanted.name, sizeof(wanted.name), "%.*s",
			 (int)((strstr(name, "___") ?: strchr(name, '\0')) - name), name);
		if (vector_push(&excerpt->wanted, wanted))
			return -ENOMEM;
	}
	return 0;
}

static int want_hook(struct excerpt *excerpt, struct bpf_program *program)
{
	const char *section = bpf_program__section_name(program);

	for (size_t i = 0; bpf_program__autoload(program) && i < ARRAY_SIZE(hooks); i++) {
		struct wanted_type wanted = { .kind = hooks[i].kind, .program = program };
		size_t length = strlen(hooks[i].section);

		if (strncmp(section, hooks[i].section, length) != 0)
			continue;
		snprintf(wanted.name, sizeof(wanted.name), "%s%s", hooks[i].prefix,
			 section + length);
		return vector_push(&excerpt->wanted, wanted);
	}
	return 0;
}

/* The id here of the kernel's type @id, which is copied in its turn. */
static uint32_t include(struct excerpt *excerpt, uint32_t id)
{
	if (id && !map_get(&excerpt->ids, id) &&
	    (vector_push(&excerpt->originals, id) ||
	     map_set(&excerpt->ids, id, excerpt->originals.count)))
		excerpt->error = -ENOMEM;
	return (uint32_t)map_get(&excerpt->ids, id);
}

static void take_if_wanted(struct excerpt *excerpt, uint32_t id, unsigned kind, const char *name)
{
	vector_for_each(wanted, &excerpt->wanted) {
		if (wanted->kind != kind || strcmp(wanted->name, name) != 0)
			continue;
		if (wanted->program)
			bpf_program__set_attach_target(wanted->program, (int)id, NULL);
		else
			include(excerpt, id);
	}
}

/* Turns away nearly every other type by its kind and the start of its name. */
static uint8_t fingerprint(unsigned kind, const char *name)
{
	size_t hash = kind;

	for (size_t i = 0; i < 6 && name[i]; i++)
		hash = hash * 31 + (uint8_t)name[i];
	return (uint8_t)hash;
}

/* The one pass over all the kernel's types. */
static int find_wanted(struct excerpt *excerpt, struct kernel_types *types)
{
	const struct btf_header *header = (const void *)types->bytes;
	uint32_t offset = header->hdr_len + header->type_off, end = offset + header->type_len;
	bool likely[UINT8_MAX + 1] = { false };
	uint32_t kinds = 0;

	types->strings = (const char *)types->bytes + header->hdr_len + header->str_off;
	if (vector_push(&types->offsets, 0)) /* void */
		return -ENOMEM;
	vector_for_each(wanted, &excerpt->wanted) {
		likely[fingerprint(wanted->kind, wanted->name)] = true;
		kinds |= 1U << wanted->kind;
	}
	while (offset < end) {
		const struct btf_type *type = (const void *)(types->bytes + offset);
		const char *name = types->strings + type->name_off;
		unsigned kind = btf_kind(type);

		if (!type_bytes(type))
			return -ENOTSUP;
		if (kinds >> kind & 1 && likely[fingerprint(kind, name)])
			take_if_wanted(excerpt, (uint32_t)types->offsets.count, kind, name);
		if (vector_push(&types->offsets, offset))
			return -ENOMEM;
		offset += type_bytes(type);
	}
	return 0;
}

static void copy_name(struct excerpt *excerpt, uint32_t *offset)
{
	const char *name = excerpt->from->strings + *offset;

	*offset = *name ? (uint32_t)excerpt->strings.size : 0;
	if (*name)
		buffer_put(&excerpt->strings, name, strlen(name) + 1);
}

/* Relocation never looks behind a pointer, so each points to void, and little is left to copy. */
static void copy_type(struct excerpt *excerpt, uint32_t id)
{
	const void *original = excerpt->from->bytes + excerpt->from->offsets.items[id];
	size_t start = excerpt->types.size;

	buffer_put(&excerpt->types, original, type_bytes(original));
	if (buffer_status(&excerpt->types))
		return;

	struct btf_type *type = (void *)(excerpt->types.data + start);

	copy_name(excerpt, &type->name_off);
	if (btf_is_ptr(type)) {
		type->type = 0;
	} else if (btf_is_mod(type) || btf_is_typedef(type)) {
		type->type = include(excerpt, type->type);
	} else if (btf_is_array(type)) {
		btf_array(type)->type = include(excerpt, btf_array(type)->type);
		btf_array(type)->index_type = include(excerpt, btf_array(type)->index_type);
	}
	for (size_t i = 0; i < btf_vlen(type); i++) {
		if (btf_is_enum(type)) {
			copy_name(excerpt, &btf_enum(type)[i].name_off);
		} else if (btf_is_enum64(type)) {
			copy_name(excerpt, &btf_enum64(type)[i].name_off);
		} else {
			copy_name(excerpt, &btf_members(type)[i].name_off);
			btf_members(type)[i].type = include(excerpt, btf_members(type)[i].type);
		}
	}
}

static int write_excerpt(struct excerpt *excerpt, int fd)
{
	buffer_put_u8(&excerpt->strings, '\0');
	for (size_t i = 0; i < excerpt->originals.count; i++)
		copy_type(excerpt, excerpt->originals.items[i]);

	struct btf_header header = {
		.magic = BTF_MAGIC,
		.version = BTF_VERSION,
		.hdr_len = sizeof(header),
		.type_len = (uint32_t)excerpt->types.size,
		.str_off = (uint32_t)excerpt->types.size,
		.str_len = (uint32_t)excerpt->strings.size,
	};
	const struct iovec parts[] = { { &header, sizeof(header) },
				       { excerpt->types.data, excerpt->types.size },
				       { excerpt->strings.data, excerpt->strings.size } };

	if (excerpt->error || buffer_status(&excerpt->types) || buffer_status(&excerpt->strings))
		return -ENOMEM;
	return writev(fd, parts, ARRAY_SIZE(parts)) < 0 ? -errno : 0;
}

int kernel_types_supply(struct bpf_object *object, int fd)
{
	AUTO(kernel_types_deinit) struct kernel_types types = { 0 };
	AUTO(excerpt_deinit) struct excerpt excerpt = { &types };
	struct bpf_program *program = NULL;
	int error = kernel_types_init(&types) ?: want_structures(&excerpt, bpf_object__btf(object));

	while (!error && (program = bpf_object__next_program(object, program)))
		error = want_hook(&excerpt, program);
	return error ?: find_wanted(&excerpt, &types) ?: write_excerpt(&excerpt, fd);
}
