/* The formats are those of jit-interface.txt and jitdump-specification.txt in perf's documents. */
#include "daemon/runtimes/perf_map/jit_symbols.h"

#include <sys/stat.h>

#include "common/clock.h"
#include "common/interner.h"
#include "daemon/runtimes/perf_map/jit_history.h"
#include "daemon/symbols/ranges.h"
#include "daemon/symbols/text_fields.h"

#define BATCH_BYTES (64 * KIB)
#define MAX_LINE_BYTES MIB
#define MAX_RECORD_BYTES (80 * MIB)
#define MAX_FILE_NAME_BYTES (16 * MIB)
#define TAIL_BYTES 64
#define FILE_TIME_SLACK_NS (10 * NS_PER_MS) /* file times advance by ticks */

#define DUMP_MAGIC 0x4a695444
#define DUMP_HEADER_BYTES 40
#define DUMP_RECORD_HEADER_BYTES 16
#define DUMP_ALIGNMENT 8
#define DUMP_FLAG_ARCH_TIMESTAMP 1

/* V8 signs the header's padding, and shifts line addresses by the ELF header that perf adds. */
#define V8_PADDING 0xdeadbeef
#define V8_LINE_SHIFT 0x40

enum dump_record {
	DUMP_CODE_LOAD,
	DUMP_CODE_MOVE,
	DUMP_DEBUG_INFO,
};

struct jit_symbols {
	enum jit_format format;
	int fd;
	struct jit_history history;
	int error;

	uint64_t offset;
	struct buffer unparsed;
	uint8_t tail[TAIL_BYTES]; /* the bytes before @offset, to notice a file written anew */
	size_t tail_size;
	uint64_t modified_ns;
	struct jit_moment moment; /* when the bytes being parsed were written */
	uint64_t refreshed_ns;
	bool changed;
	bool is_skipped;
	bool is_snapshot;

	bool has_header;
	bool has_times;
	struct jit_clock clock;
	uint64_t line_shift;
	struct interner files;
	uint64_t lines_address; /* of the function that @lines came ahead of */
	struct jit_lines lines;
};

int jit_symbols_create(enum jit_format format, int fd, struct jit_symbols **ret)
{
	struct jit_symbols *symbols = calloc(1, sizeof(*symbols));

	if (!symbols)
		return -ENOMEM;
	symbols->format = format;
	symbols->fd = fd;
	symbols->clock.latest_ns = UINT64_MAX;
	*ret = symbols;
	return 0;
}

void jit_symbols_destroy(struct jit_symbols *symbols)
{
	if (!symbols)
		return;
	jit_history_deinit(&symbols->history);
	buffer_deinit(&symbols->unparsed);
	interner_deinit(&symbols->files);
	vector_deinit(&symbols->lines);
	free(symbols);
}

void jit_symbols_set_clock(struct jit_symbols *symbols, struct jit_clock clock)
{
	symbols->clock = clock;
}

void jit_symbols_expect_snapshots(struct jit_symbols *symbols)
{
	symbols->is_snapshot = true;
}

void jit_symbols_skip(struct jit_symbols *symbols, uint64_t size, uint64_t modified_realtime_ns)
{
	size_t wanted = MIN(size, TAIL_BYTES);
	ssize_t count = pread(symbols->fd, symbols->tail, wanted, (off_t)(size - wanted));

	symbols->tail_size = count == (ssize_t)wanted ? wanted : 0;
	symbols->offset = size;
	symbols->modified_ns = modified_realtime_ns;
	symbols->is_skipped = true;
}

bool jit_symbols_is_skipped(const struct jit_symbols *symbols)
{
	return symbols->is_skipped;
}

static int note_change(struct jit_symbols *symbols, int result)
{
	symbols->changed |= result > 0;
	return MIN(result, 0);
}

/* Each parser consumes one whole item, or nothing if it has not all been written yet. */

static int parse_map_line(struct jit_symbols *symbols, struct cursor *text)
{
	if (!memchr(text->at, '\n', cursor_left(text)))
		return cursor_left(text) > MAX_LINE_BYTES ? -EBADMSG : 0;

	struct cursor line = cursor_until(text, '\n');

	cursor_skip_blanks(&line);

	uint64_t address = cursor_hex(&line);
	uint64_t size = cursor_hex(&line);

	return note_change(symbols,
			   jit_history_add(&symbols->history, address, size,
					   cursor_until(&line, '\r'), NULL, symbols->moment));
}

static int parse_dump_header(struct jit_symbols *symbols, struct cursor *bytes)
{
	struct cursor header = *bytes;
	uint32_t magic = cursor_u32(&header);

	cursor_u32(&header); /* version */

	uint32_t size = cursor_u32(&header);

	cursor_u32(&header); /* machine */
	symbols->line_shift = cursor_u32(&header) == V8_PADDING ? V8_LINE_SHIFT : 0;
	cursor_take(&header, 12); /* pid, time */
	symbols->has_times = !(cursor_u64(&header) & DUMP_FLAG_ARCH_TIMESTAMP);
	if (header.failed)
		return 0;
	if (magic != DUMP_MAGIC || size < DUMP_HEADER_BYTES || size > MAX_RECORD_BYTES)
		return -EBADMSG;
	symbols->has_header = size <= cursor_left(bytes) && cursor_take(bytes, size);
	return 0;
}

/* Node.js 20 writes freed memory for file names, whose NULs throw the entries out of step. */
static bool entries_fill(struct cursor record)
{
	for (uint64_t count = cursor_u64(&record); count && !record.failed; count--) {
		cursor_take(&record, 16); /* address, line, discriminator */
		cursor_string(&record);
	}
	return !record.failed && cursor_left(&record) < DUMP_ALIGNMENT;
}

static int parse_debug_info(struct jit_symbols *symbols, struct cursor record)
{
	const char *file = NULL;
	uint32_t id;

	symbols->lines.count = 0;
	symbols->lines_address = cursor_u64(&record);
	if (!entries_fill(record) || symbols->files.bytes > MAX_FILE_NAME_BYTES)
		return 0;
	for (uint64_t count = cursor_u64(&record); count; count--) {
		uint64_t address = cursor_u64(&record) - symbols->line_shift;
		uint32_t line = cursor_u32(&record);

		cursor_u32(&record); /* discriminator */

		const char *name = cursor_string(&record);

		if (strcmp(name, "\xff") != 0) { /* which repeats the previous name */
			if (interner_add(&symbols->files, name, strlen(name), &id) < 0)
				return -ENOMEM;
			file = interner_text(&symbols->files, id);
		}
		if (vector_push(&symbols->lines,
				(struct jit_line){ address - symbols->lines_address, line, file }))
			return -ENOMEM;
	}
	return sort_by_address(&symbols->lines);
}

static int parse_code(struct jit_symbols *symbols, uint32_t type, struct cursor record,
		      struct jit_moment moment)
{
	cursor_take(&record, 16); /* pid, tid, vma */

	uint64_t address = cursor_u64(&record);

	if (type == DUMP_CODE_MOVE) {
		uint64_t to = cursor_u64(&record);

		return record.failed ? 0 : jit_history_move(&symbols->history, address, to, moment);
	}

	uint64_t size = cursor_u64(&record);

	cursor_u64(&record); /* index */

	const char *name = cursor_string(&record);
	bool has_lines = symbols->lines.count && symbols->lines_address == address;

	return jit_history_add(&symbols->history, address, size, cursor_over(name, strlen(name)),
			       has_lines ? &symbols->lines : NULL, moment);
}

static int parse_dump_record(struct jit_symbols *symbols, struct cursor *bytes)
{
	if (!symbols->has_header)
		return parse_dump_header(symbols, bytes);

	struct cursor rest = *bytes;
	uint32_t type = cursor_u32(&rest);
	uint32_t size = cursor_u32(&rest);
	uint64_t time_ns = cursor_u64(&rest) - (uint64_t)symbols->clock.offset_ns;

	if (!rest.failed && (size < DUMP_RECORD_HEADER_BYTES || size > MAX_RECORD_BYTES))
		return -EBADMSG;

	struct cursor record = cursor_slice(&rest, size - DUMP_RECORD_HEADER_BYTES);
	struct jit_moment exact = { time_ns, time_ns };

	if (rest.failed)
		return 0;
	*bytes = rest;
	if (type == DUMP_DEBUG_INFO)
		return parse_debug_info(symbols, record);
	if (type != DUMP_CODE_LOAD && type != DUMP_CODE_MOVE)
		return 0;
	if (time_ns < symbols->clock.earliest_ns || time_ns > symbols->clock.latest_ns)
		symbols->has_times = false;
	return note_change(symbols, parse_code(symbols, type, record,
					       symbols->has_times ? exact : symbols->moment));
}

static int parse_unparsed(struct jit_symbols *symbols)
{
	struct cursor bytes = cursor_over(symbols->unparsed.data, symbols->unparsed.size);
	int error = 0;

	for (const uint8_t *before = NULL; !error && cursor_left(&bytes) && bytes.at != before;) {
		before = bytes.at;
		error = symbols->format == JIT_DUMP ? parse_dump_record(symbols, &bytes)
						    : parse_map_line(symbols, &bytes);
	}
	buffer_drop_front(&symbols->unparsed, symbols->unparsed.size - cursor_left(&bytes));
	return error;
}

static int read_up_to(struct jit_symbols *symbols, uint64_t end)
{
	int error = 0;

	while (!error && symbols->offset < end) {
		size_t size = MIN(BATCH_BYTES, end - symbols->offset);
		uint8_t *room = buffer_reserve(&symbols->unparsed, size);
		if (!room)
			return -ENOMEM;

		ssize_t count =
			TEMP_FAILURE_RETRY(pread(symbols->fd, room, size, (off_t)symbols->offset));
		if (count <= 0)
			return count ? -errno : 0;
		symbols->offset += (size_t)count;
		symbols->unparsed.size += (size_t)count;
		symbols->tail_size = MIN((size_t)count, TAIL_BYTES);
		memcpy(symbols->tail, room + count - symbols->tail_size, symbols->tail_size);
		error = parse_unparsed(symbols);
	}
	return error;
}

static bool was_written_anew(const struct jit_symbols *symbols, uint64_t size)
{
	uint8_t tail[TAIL_BYTES];
	off_t offset = (off_t)(symbols->offset - symbols->tail_size);

	return size < symbols->offset ||
	       pread(symbols->fd, tail, symbols->tail_size, offset) !=
		       (ssize_t)symbols->tail_size ||
	       memcmp(tail, symbols->tail, symbols->tail_size) != 0;
}

static void start_again(struct jit_symbols *symbols)
{
	symbols->offset = 0;
	symbols->unparsed.size = 0;
	symbols->tail_size = 0;
	symbols->has_header = false;
	symbols->error = 0;
	if (symbols->is_snapshot) {
		jit_history_deinit(&symbols->history);
		symbols->history = (struct jit_history){ 0 };
	}
}

/* A runtime writes in blocks, which end within a line until the last. */
static bool ends_with_whole_line(const struct jit_symbols *symbols, uint64_t size)
{
	char last;

	return size && pread(symbols->fd, &last, 1, (off_t)size - 1) == 1 && last == '\n';
}

/* Lines have no times, but came after the previous refresh and by the file's last change. */
static struct jit_moment time_of_writing(const struct jit_symbols *symbols, uint64_t now_ns)
{
	if (!now_ns)
		return (struct jit_moment){ 0, UINT64_MAX };

	uint64_t real_ns = clock_read_ns(CLOCK_REALTIME);
	uint64_t changed_ns = symbols->modified_ns + FILE_TIME_SLACK_NS;
	uint64_t age_ns = real_ns > changed_ns ? real_ns - changed_ns : 0;
	uint64_t present_ns = clock_now_ns();
	uint64_t latest_ns = MIN(now_ns, present_ns - MIN(age_ns, present_ns));

	return (struct jit_moment){ symbols->refreshed_ns,
				    MAX(latest_ns, symbols->refreshed_ns + 1) };
}

int jit_symbols_refresh(struct jit_symbols *symbols, uint64_t now_ns)
{
	struct stat status;

	if (fstat(symbols->fd, &status))
		return -errno;

	uint64_t size = (uint64_t)status.st_size;

	symbols->changed = false;
	if (size != symbols->offset || timespec_ns(status.st_mtim) != symbols->modified_ns) {
		if (symbols->is_snapshot && !ends_with_whole_line(symbols, size))
			return symbols->error;
		symbols->is_skipped = false;
		symbols->modified_ns = timespec_ns(status.st_mtim);
		symbols->moment = time_of_writing(symbols, now_ns);
		if (symbols->is_snapshot || was_written_anew(symbols, size))
			start_again(symbols);
		if (!symbols->error)
			symbols->error = read_up_to(symbols, size);
	}
	if (!symbols->error)
		symbols->refreshed_ns = now_ns;
	return symbols->changed ? 1 : symbols->error;
}

int jit_symbols_error(const struct jit_symbols *symbols)
{
	return symbols->error;
}

void jit_symbols_forget(struct jit_symbols *symbols, uint64_t time_ns)
{
	jit_history_forget(&symbols->history, time_ns);
}

bool jit_symbols_find(struct jit_symbols *symbols, uint64_t address, uint64_t time_ns,
		      struct jit_function *ret)
{
	const struct jit_span *code = jit_history_find(&symbols->history, address, time_ns);

	/* What could not be read may have replaced it, at any time since the last sound read. */
	if (!code || (symbols->error && time_ns > symbols->refreshed_ns))
		return false;

	size_t count = count_up_to_address(&code->lines, address - code->address);

	*ret = (struct jit_function){
		.function = { code->name, code->address, code->size },
		.serial = code->serial,
		.file = count ? code->lines.items[count - 1].file : NULL,
		.line = count ? code->lines.items[count - 1].line : 0,
	};
	return true;
}
