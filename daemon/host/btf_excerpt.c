#include "daemon/host/btf_excerpt.h"

#include <bpf/btf.h>
#include <endian.h>

#include "common/map.h"
#include "common/vector.h"

#define KNOWN_KINDS (BTF_KIND_ENUM64 + 1)
#define MAX_KINDS 128
#define FINGERPRINTS 8192

/* Since Linux 7.1, the header may point to a table with one of these for each kind. */
struct kind_layout {
	uint8_t fixed_bytes; /* that follow struct btf_type */
	uint8_t item_bytes;
	uint16_t flags;
};

struct long_header {
	uint8_t start[offsetof(struct btf_header, str_len) + sizeof(uint32_t)];
	uint32_t layouts_offset;
	uint32_t layouts_bytes;
};

static const struct kind_layout known_layouts[KNOWN_KINDS] = {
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

struct excerpt {
	const uint8_t *btf;
	const char *btf_strings;
	const struct kind_layout *layouts;
	size_t layout_count;
	VECTOR(uint32_t) offsets;   /* of each type in @btf, by id */
	VECTOR(uint32_t) originals; /* the kernel's id of each type in the excerpt */
	struct map ids;             /* the other way */
	struct buffer types;
	struct buffer strings;
	bool failed;
};

static void excerpt_init(struct excerpt *excerpt, const void *btf)
{
	const struct btf_header *header = btf;
	const struct long_header *longer = btf;
	const uint8_t *body = (const uint8_t *)btf + header->hdr_len;

	*excerpt = (struct excerpt){
		.btf = btf,
		.btf_strings = (const char *)body + header->str_off,
		.layouts = known_layouts,
		.layout_count = KNOWN_KINDS,
	};
	if (header->hdr_len >= sizeof(*longer) && longer->layouts_bytes > sizeof(known_layouts)) {
		excerpt->layouts = (const void *)(body + longer->layouts_offset);
		excerpt->layout_count = longer->layouts_bytes / sizeof(struct kind_layout);
	}
}

static void excerpt_deinit(struct excerpt *excerpt)
{
	vector_deinit(&excerpt->offsets);
	vector_deinit(&excerpt->originals);
	map_deinit(&excerpt->ids);
	buffer_deinit(&excerpt->types);
	buffer_deinit(&excerpt->strings);
}

/* Newer kernels give these two fields more bits than libbpf's accessors read. */
static unsigned kind_of(const struct btf_type *type)
{
	return type->info >> 24 & (MAX_KINDS - 1);
}

static uint32_t item_count(const struct btf_type *type)
{
	return type->info & 0xffffff;
}

static size_t type_bytes(const struct excerpt *excerpt, const struct btf_type *type)
{
	const struct kind_layout *layout = &excerpt->layouts[kind_of(type)];

	return sizeof(*type) + layout->fixed_bytes + (size_t)layout->item_bytes * item_count(type);
}

static const struct btf_type *type_of(const struct excerpt *excerpt, uint32_t id)
{
	return (const void *)(excerpt->btf + excerpt->offsets.items[id]);
}

/* The excerpt's id for the kernel's type @id, which is copied in its turn. */
static uint32_t include(struct excerpt *excerpt, uint32_t id)
{
	if (!map_get(&excerpt->ids, id) && (vector_push(&excerpt->originals, id) ||
					    map_set(&excerpt->ids, id, excerpt->originals.count)))
		excerpt->failed = true;
	return (uint32_t)map_get(&excerpt->ids, id);
}

/* What we cannot read becomes void, which matters only to a program that uses that member. */
static void follow(struct excerpt *excerpt, uint32_t *id)
{
	bool readable =
		*id && *id < excerpt->offsets.count && kind_of(type_of(excerpt, *id)) < KNOWN_KINDS;

	*id = readable ? include(excerpt, *id) : 0;
}

/*
 * Turns away nearly every other type by its kind and the first eight bytes of its name, which must
 * be there to read. It has no branch, so the processor can fetch many names at once.
 */
static size_t fingerprint(unsigned kind, const char *name)
{
	const uint64_t ones = UINT64_MAX / UINT8_MAX;
	uint64_t start;

	memcpy(&start, name, sizeof(start));
	start = le64toh(start);

	uint64_t ends = (start - ones) & ~start & ones << 7;

	return key_mix(start & (ends ^ (ends - 1)), kind) % FINGERPRINTS;
}

static bool answer(struct excerpt *excerpt, uint32_t id, struct btf_query *queries, size_t count)
{
	const struct btf_type *type = type_of(excerpt, id);
	bool answered = false;

	for (struct btf_query *query = queries; query < queries + count; query++) {
		if (query->kind != kind_of(type) ||
		    strcmp(query->name, excerpt->btf_strings + type->name_off) != 0)
			continue;
		query->id = id;
		if (query->kind == BTF_KIND_STRUCT)
			include(excerpt, id);
		answered = true;
	}
	return answered;
}

/* Several structures may share a name. The kernel's many functions are worth passing over. */
static bool is_wanted(unsigned kind, const struct btf_query *queries, size_t count)
{
	for (const struct btf_query *query = queries; query < queries + count; query++)
		if (query->kind == kind && (!query->id || kind == BTF_KIND_STRUCT))
			return true;
	return false;
}

static void place_variables(const struct btf_type *section, struct btf_query *queries, size_t count)
{
	const struct btf_var_secinfo *variables = btf_var_secinfos(section);

	for (struct btf_query *query = queries; query < queries + count; query++) {
		for (size_t i = 0; query->kind == BTF_KIND_VAR && i < item_count(section); i++) {
			if (variables[i].type == query->id) {
				query->offset = variables[i].offset;
				query->size = variables[i].size;
			}
		}
	}
}

static int scan(struct excerpt *excerpt, struct btf_query *queries, size_t count)
{
	const struct btf_header *header = (const void *)excerpt->btf;
	uint32_t offset = header->hdr_len + header->type_off, end = offset + header->type_len;
	bool wanted_kinds[MAX_KINDS] = { false }, likely[FINGERPRINTS] = { false };
	AUTO(vector_guard) VECTOR(uint32_t) sections = { 0 };

	for (size_t i = 0; i < count; i++) {
		wanted_kinds[queries[i].kind] = true;
		likely[fingerprint(queries[i].kind, queries[i].name)] = true;
	}
	if (vector_push(&excerpt->offsets, 0)) /* void */
		return -ENOMEM;
	while (offset < end) {
		const struct btf_type *type = (const void *)(excerpt->btf + offset);
		uint32_t id = (uint32_t)excerpt->offsets.count;
		unsigned kind = kind_of(type);

		if (kind >= excerpt->layout_count)
			break;
		if (vector_push(&excerpt->offsets, offset))
			return -ENOMEM;
		if (wanted_kinds[kind] &&
		    (type->name_off + sizeof(uint64_t) > header->str_len ||
		     likely[fingerprint(kind, excerpt->btf_strings + type->name_off)]) &&
		    answer(excerpt, id, queries, count))
			wanted_kinds[kind] = is_wanted(kind, queries, count);
		if (kind == BTF_KIND_DATASEC && vector_push(&sections, id))
			return -ENOMEM;
		offset += type_bytes(excerpt, type);
	}
	/* A section may come before the variables that it lists. */
	vector_for_each(id, &sections)
		place_variables(type_of(excerpt, *id), queries, count);
	return 0;
}

static void copy_name(struct excerpt *excerpt, uint32_t *offset)
{
	const char *name = excerpt->btf_strings + *offset;

	*offset = *name ? (uint32_t)excerpt->strings.size : 0;
	if (*name)
		buffer_put(&excerpt->strings, name, strlen(name) + 1);
}

/* Relocation never looks behind a pointer, so each points to void, and little is left to copy. */
static void copy_type(struct excerpt *excerpt, uint32_t id)
{
	const void *original = type_of(excerpt, id);
	size_t start = excerpt->types.size;

	buffer_put(&excerpt->types, original, type_bytes(excerpt, original));
	if (buffer_status(&excerpt->types))
		return;

	struct btf_type *type = (void *)(excerpt->types.data + start);

	copy_name(excerpt, &type->name_off);
	if (btf_is_ptr(type)) {
		type->type = 0;
	} else if (btf_is_mod(type) || btf_is_typedef(type)) {
		follow(excerpt, &type->type);
	} else if (btf_is_array(type)) {
		follow(excerpt, &btf_array(type)->type);
		follow(excerpt, &btf_array(type)->index_type);
	}
	for (size_t i = 0; i < item_count(type); i++) {
		if (btf_is_enum(type)) {
			copy_name(excerpt, &btf_enum(type)[i].name_off);
		} else if (btf_is_enum64(type)) {
			copy_name(excerpt, &btf_enum64(type)[i].name_off);
		} else if (btf_is_composite(type)) {
			copy_name(excerpt, &btf_members(type)[i].name_off);
			follow(excerpt, &btf_members(type)[i].type);
		}
	}
}

int btf_excerpt_make(const void *btf, struct btf_query *queries, size_t count, struct buffer *ret)
{
	AUTO(excerpt_deinit) struct excerpt excerpt;

	excerpt_init(&excerpt, btf);
	if (scan(&excerpt, queries, count))
		return -ENOMEM;
	buffer_put_u8(&excerpt.strings, '\0');
	for (size_t i = 0; i < excerpt.originals.count; i++)
		copy_type(&excerpt, excerpt.originals.items[i]);
	if (excerpt.failed || buffer_status(&excerpt.types) || buffer_status(&excerpt.strings))
		return -ENOMEM;

	struct btf_header header = {
		.magic = BTF_MAGIC,
		.version = BTF_VERSION,
		.hdr_len = offsetof(struct long_header, layouts_offset),
		.type_len = (uint32_t)excerpt.types.size,
		.str_off = (uint32_t)excerpt.types.size,
		.str_len = (uint32_t)excerpt.strings.size,
	};

	buffer_put(ret, &header, header.hdr_len);
	buffer_put(ret, excerpt.types.data, excerpt.types.size);
	buffer_put(ret, excerpt.strings.data, excerpt.strings.size);
	return buffer_status(ret);
}
