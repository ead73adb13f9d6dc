#include "daemon/symbols/frame_entry.h"

#include <dwarf.h>

#include "common/macros.h"

#define ENCODING_FORMAT 0x0f
#define ENCODING_BASE 0x70
#define MAX_AUGMENTATION_BYTES 16

static uint64_t read_number(const struct frame_section *section, struct cursor *cursor,
			    uint8_t encoding)
{
	switch (encoding & ENCODING_FORMAT) {
	case DW_EH_PE_absptr:
		return cursor_number(cursor, section->word_size);
	case DW_EH_PE_uleb128:
		return cursor_varint(cursor);
	case DW_EH_PE_sleb128:
		return (uint64_t)cursor_signed_varint(cursor);
	case DW_EH_PE_udata2:
		return cursor_u16(cursor);
	case DW_EH_PE_sdata2:
		return (uint64_t)(int16_t)cursor_u16(cursor);
	case DW_EH_PE_udata4:
		return cursor_u32(cursor);
	case DW_EH_PE_sdata4:
		return (uint64_t)(int32_t)cursor_u32(cursor);
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return cursor_u64(cursor);
	default:
		cursor_fail(cursor);
		return 0;
	}
}

uint64_t frame_address_read(const struct frame_section *section, struct cursor *cursor,
			    uint8_t encoding)
{
	uint64_t here = section->address + ((uintptr_t)cursor->at - (uintptr_t)section->bytes.at);

	return ((encoding & ENCODING_BASE) == DW_EH_PE_pcrel ? here : 0) +
	       read_number(section, cursor, encoding);
}

/* Consumes an entry and gives its body. *@ret_common is its common part's offset, if it has one. */
static struct cursor take_entry(const struct frame_section *section, struct cursor *rest,
				bool *ret_is_common, uint64_t *ret_common)
{
	uint8_t id_size;
	uint64_t size = cursor_initial_length(rest, &id_size);
	bool is_wide = id_size == 8;
	uint64_t offset = (uint64_t)(rest->at - section->bytes.at);
	struct cursor body = cursor_slice(rest, size);
	uint64_t id = is_wide ? cursor_u64(&body) : cursor_u32(&body);

	if (!section->is_eh_frame) {
		*ret_is_common = id == (is_wide ? UINT64_MAX : UINT32_MAX);
		*ret_common = id;
		return body;
	}
	/* This is the end mark, after which a segment goes on with other data. */
	if (!size)
		cursor_fail(rest);
	*ret_is_common = !id;
	*ret_common = offset - id;
	return body;
}

/* Each letter announces some of @data. What follows an unknown one cannot be found. */
static bool read_augmentation(const struct frame_section *section, const char *letters,
			      struct cursor data, struct frame_common *common)
{
	for (; *letters; letters++) {
		if (*letters == 'R')
			common->address_encoding = cursor_u8(&data);
		else if (*letters == 'L')
			cursor_u8(&data);
		else if (*letters == 'P')
			read_number(section, &data, cursor_u8(&data));
		else if (*letters == 'S')
			common->is_signal_frame = true;
		/* These two tell of arm64's second signing key, and of tagged memory. */
		else if (*letters != 'B' && *letters != 'G')
			break;
	}
	return !data.failed;
}

static bool read_common(const struct frame_section *section, struct cursor rest,
			struct frame_common *ret)
{
	struct frame_common common = { .start = rest.at, .address_encoding = DW_EH_PE_absptr };
	bool is_common;
	uint64_t unused;
	struct cursor body = take_entry(section, &rest, &is_common, &unused);
	uint8_t version = cursor_u8(&body);

	/* Every function's entry may lead here, so an endless string must not be read to its end.
	 */
	if (!is_common || body.failed ||
	    !memchr(body.at, '\0', MIN(cursor_left(&body), MAX_AUGMENTATION_BYTES)))
		return false;

	const char *letters = cursor_string(&body);

	if (version != 1 && version != 3 && version != 4)
		return false;
	/* These are the sizes of an address and of a segment's selector. */
	if (version == 4 && (cursor_u8(&body) != section->word_size || cursor_u8(&body)))
		return false;
	common.code_unit = cursor_varint(&body);
	common.data_unit = cursor_signed_varint(&body);
	common.return_column = version == 1 ? cursor_u8(&body) : cursor_varint(&body);
	common.has_extra_data = *letters == 'z';

	struct cursor data = cursor_slice(&body, common.has_extra_data ? cursor_varint(&body) : 0);

	/* In .debug_frame, the letter of a signal frame stands alone. */
	if (!common.has_extra_data && *letters && strcmp(letters, "S") != 0)
		return false;
	if (!read_augmentation(section, letters + common.has_extra_data, data, &common) ||
	    body.failed)
		return false;
	common.instructions = body;
	*ret = common;
	return true;
}

bool frame_entry_read(const struct frame_section *section, struct cursor *rest,
		      struct frame_entry *entry)
{
	bool is_common;
	uint64_t common_offset;
	struct cursor body = take_entry(section, rest, &is_common, &common_offset);
	struct cursor common = section->bytes;

	if (is_common || body.failed || !cursor_take(&common, common_offset) ||
	    (common.at != entry->common.start && !read_common(section, common, &entry->common)))
		return false;
	entry->address = frame_address_read(section, &body, entry->common.address_encoding);
	entry->size = read_number(section, &body, entry->common.address_encoding);
	if (entry->common.has_extra_data)
		cursor_take(&body, cursor_varint(&body));
	entry->instructions = body;
	return !body.failed;
}
