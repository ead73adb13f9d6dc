/* profctl annotate: a function's source, with the weight of each line or instruction. */
#include <fnmatch.h>
#include <inttypes.h>

#include "client/commands/commands.h"
#include "client/commands/reading/disassembly.h"
#include "client/commands/reading/reader.h"
#include "client/query/build_time.h"
#include "client/query/event_terms.h"
#include "client/recordings/output.h"
#include "client/text/display.h"
#include "client/text/quantity.h"
#include "client/text/source_file.h"
#include "client/text/source_roots.h"
#include "client/views/print.h"
#include "common/log.h"
#include "common/parse.h"
#include "common/text.h"

#define DEFAULT_CONTEXT 4
#define LINE_WIDTH 6
#define ADDRESS_WIDTH 10

/* A line with this much of its function's total stands out. */
#define HOT_DIVISOR 10

static const char help[] =
	"Usage: profctl annotate [FILE] FUNCTION [OPTION...]\n"
	"Shows a function's source. Self is the cost of a line's own code; total adds what\n"
	"it calls or inlines. Without FILE it reads the newest recording.\n"
	"\n"
	"  --asm                 show its instructions, among their source lines\n"
	"  --code-from FILE      with --asm: a copy of the binary, if it has moved\n"
	"  --source-map OLD=NEW  sources built under OLD are now under NEW; may be repeated\n"
	"  --context N           lines to show around each that has weight (default 4)\n"
	"\n";

static const struct option long_options[] = {
	{ "asm", no_argument, NULL, 'A' },
	{ "code-from", required_argument, NULL, 'B' },
	{ "source-map", required_argument, NULL, 'm' },
	{ "context", required_argument, NULL, 'c' },
	READER_OPTIONS,
};

struct arguments {
	const char *path;
	const char *function;
	struct selection_options selection;
	VECTOR(const char *) source_maps;
	uint64_t context;
	bool shows_instructions;
	const char *binary;
};

static void arguments_deinit(struct arguments *arguments)
{
	selection_options_deinit(&arguments->selection);
	vector_deinit(&arguments->source_maps);
}

static int parse_option(void *context, int option, const char *value)
{
	struct arguments *arguments = context;

	if (option == 'A') {
		arguments->shows_instructions = true;
		return 0;
	}
	if (option == 'B') {
		arguments->binary = value;
		return 0;
	}
	if (option == 'm' && !strchr(value, '='))
		return usage_error("annotate", "--source-map takes OLD=NEW, not '%s'", value);
	if (option == 'm')
		return vector_push(&arguments->source_maps, value) ? EXIT_FAILURE : 0;
	if (parse_unsigned(value, 0, INT32_MAX, &arguments->context))
		return usage_error("annotate", "--context takes a number of lines, not '%s'",
				   value);
	return 0;
}

static int parse_arguments(struct arguments *arguments, int argc, char **argv)
{
	static const struct reader_syntax syntax = { help, READER_SHORTS, long_options,
						     parse_option };
	int status = reader_parse(&syntax, argc, argv, &arguments->selection, arguments);

	if (status)
		return status;
	if (argc == optind || argc - optind > 2 ||
	    (argc - optind == 1 && !fnmatch("*.profd", argv[optind], 0)))
		return usage_error("annotate", "name one function; 'profctl report' lists them");
	if (arguments->binary && !arguments->shows_instructions)
		return usage_error("annotate", "--code-from is for --asm");
	arguments->function = argv[argc - 1];
	return reader_choose_recording(argv[0], &arguments->selection, argv + optind,
				       argc - optind - 1, &arguments->path);
}

struct weighed_line {
	uint32_t file; /* string, or 0 */
	uint32_t number;
	const struct cost *cost;
};

struct annotation {
	const struct arguments *arguments;
	const struct profile *profile;
	const struct selection *selection;
	const struct table *table;
	const struct row *function;
	FILE *out;
	struct display display;
};

static void print_printable(FILE *out, const char *before, const char *text, const char *after)
{
	AUTO_BUFFER struct buffer printable = { 0 };

	text_put_printable(&printable, text, strlen(text));
	fprintf(out, "%s%s%s", before, buffer_string(&printable), after);
}

static struct quantity share_of(const struct annotation *annotation, uint64_t weight)
{
	return weight ? format_share(weight, annotation->table->root->cost->total.weight)
		      : (struct quantity){ "" };
}

static int place_width(const struct annotation *annotation)
{
	return annotation->arguments->shows_instructions ? ADDRESS_WIDTH : LINE_WIDTH;
}

/* @cost is NULL for a row that is only context. @place is a line's number or an address. */
static void print_row(const struct annotation *annotation, const struct cost *cost,
		      const char *place, const char *text)
{
	const struct cost none = { 0 };
	const struct profile_event *event =
		&annotation->profile->events.items[annotation->table->events[0]];
	bool hot =
		cost && cost->total.weight > annotation->function->cost->total.weight / HOT_DIVISOR;
	const char *style = hot ? annotation->display.bold : cost ? "" : annotation->display.dim;
	struct quantity amount = { "" };

	if (cost && event_shows_samples(event))
		amount = format_count(cost->total.count);
	else if (cost)
		amount = event_format_weight(event, cost->total.weight);
	cost = cost ?: &none;
	fprintf(annotation->out, "%s%6s %6s %9s %*s%s%s%s\n", style,
		share_of(annotation, cost->self.weight).text,
		share_of(annotation, cost->total.weight).text, amount.text, place_width(annotation),
		place, *text ? "  " : "", text, *style ? annotation->display.plain : "");
}

static void print_line(const struct annotation *annotation, const struct cost *cost,
		       uint32_t number, const char *text)
{
	struct quantity digits = { "" };

	if (number)
		snprintf(digits.text, sizeof(digits.text), "%" PRIu32, number);
	print_row(annotation, cost, digits.text, text);
}

static void print_titles(const struct annotation *annotation, const char *place)
{
	const struct profile_event *event =
		&annotation->profile->events.items[annotation->table->events[0]];

	fprintf(annotation->out, "%s%6s %6s %9s %*s%s\n", annotation->display.bold, "Self", "Total",
		event_shows_samples(event) ? "Samples" : event_weight_title(event),
		place_width(annotation), place, annotation->display.plain);
}

static void print_source_line(const struct annotation *annotation, const struct source_file *source,
			      uint32_t number, const struct cost *cost)
{
	AUTO_BUFFER struct buffer text = { 0 };

	source_file_put_line(&text, source, number);
	print_line(annotation, cost, number, number ? buffer_string(&text) : "(no line is known)");
}

/* Shows the lines from @first to @last that are not yet shown, and marks any that are skipped. */
static void print_context(const struct annotation *annotation, const struct source_file *source,
			  int64_t first, int64_t last, int64_t *shown)
{
	if (*shown && first > *shown + 2)
		print_line(annotation, NULL, 0, "...");
	else if (*shown)
		first = *shown + 1;
	last = MIN(last, (int64_t)source_file_line_count(source));
	for (int64_t number = MAX(first, 1); number <= last; number++) {
		print_source_line(annotation, source, (uint32_t)number, NULL);
		*shown = number;
	}
}

static void print_lines(const struct annotation *annotation, const struct source_file *source,
			const struct weighed_line *lines, size_t count)
{
	const struct profile_function *function =
		profile_frame_function(annotation->profile, annotation->function->group.item);
	int64_t context =
		source_file_line_count(source) ? (int64_t)annotation->arguments->context : 0;
	int64_t declared = function->file == lines->file ? function->line : 0;
	int64_t shown = 0;

	for (size_t i = 0; i < count; i++) {
		int64_t number = lines[i].number;
		int64_t next = i + 1 < count ? lines[i + 1].number : INT64_MAX;
		int64_t first = number - context;

		if (!shown && declared && declared <= number) {
			print_context(annotation, source, declared, MIN(declared, number - 1),
				      &shown);
			first = MAX(first, declared);
		}
		print_context(annotation, source, first, number - 1, &shown);
		print_source_line(annotation, source, lines[i].number, lines[i].cost);
		shown = number;
		if (number)
			print_context(annotation, source, number + 1,
				      MIN(number + context, next - 1), &shown);
	}
}

static void print_if_stale(const struct annotation *annotation, const struct source_file *source)
{
	const struct profile *profile = annotation->profile;
	struct build_time built = build_time_of(
		profile, profile_frame_function(profile, annotation->function->group.item));

	if (source->modified_ns > built.latest_ns)
		fprintf(annotation->out,
			"Note: the source is newer than the %s, so lines may have moved\n",
			built.witness);
}

static bool find_in_project(struct buffer *out, const char *path)
{
	AUTO(source_roots_deinit) struct source_roots roots = { 0 };

	if (source_is_known_by_package(path))
		source_roots_add(&roots, ".");
	return source_roots_find(&roots, out, path);
}

/* A relative path that is not found near its binary is left to the working directory. */
static void put_source_path(struct buffer *out, const struct annotation *annotation,
			    const char *recorded)
{
	const struct arguments *arguments = annotation->arguments;
	const struct profile *profile = annotation->profile;
	const char *start = profile_source_start(
		profile, profile_frame_function(profile, annotation->function->group.item));
	AUTO_BUFFER struct buffer mapped = { 0 };

	source_path_put_mapped(&mapped, recorded, arguments->source_maps.items,
			       arguments->source_maps.count);
	if (strcmp(buffer_string(&mapped), recorded) != 0 ||
	    !(source_path_find(out, recorded, start) || find_in_project(out, recorded)))
		buffer_put_text(out, buffer_string(&mapped));
}

/* Prints the file's path, and what is amiss with it. It should have @last_line. */
static void read_source(const struct annotation *annotation, struct source_file *source,
			const char *recorded, uint32_t last_line)
{
	AUTO_BUFFER struct buffer path = { 0 };

	put_source_path(&path, annotation, recorded);
	print_printable(annotation->out, "", buffer_string(&path), "\n");

	int r = source_file_read(source, buffer_string(&path));

	if (r)
		fprintf(annotation->out,
			"Note: cannot read it (%s); if it has moved, give --source-map OLD=NEW\n",
			r == -EBADFD ? "Not a regular file" : strerror(-r));
	else if (last_line > source_file_line_count(source))
		fputs("Note: the source is shorter than the one that was compiled\n",
		      annotation->out);
	else
		print_if_stale(annotation, source);
}

static void print_file(const struct annotation *annotation, const struct weighed_line *lines,
		       size_t count)
{
	AUTO(source_file_deinit) struct source_file source = { 0 };

	read_source(annotation, &source, profile_text(annotation->profile, lines->file),
		    lines[count - 1].number);
	print_titles(annotation, "Line");
	print_lines(annotation, &source, lines, count);
}

/* Code without lines comes last. */
static int compare_lines(const void *left, const void *right)
{
	const struct weighed_line *a = left, *b = right;

	return COMPARE(a->file - 1, b->file - 1) ?: COMPARE(a->number, b->number);
}

static void print_heading(const struct annotation *annotation)
{
	const struct profile *profile = annotation->profile;
	const struct row *function = annotation->function;
	uint64_t whole = annotation->table->root->cost->total.weight;

	fputc('\n', annotation->out);
	print_printable(
		annotation->out, annotation->display.bold,
		profile_text(profile, profile_frame_function(profile, function->group.item)->name),
		annotation->display.plain);
	print_printable(annotation->out, " in ", group_context(profile, &function->group), ": ");
	fprintf(annotation->out, "%s self, %s total\n",
		format_share(function->cost->self.weight, whole).text,
		format_share(function->cost->total.weight, whole).text);
}

static int print_function(const struct annotation *annotation)
{
	const struct profile *profile = annotation->profile;
	const struct row *function = annotation->function;
	AUTO_FREE struct weighed_line *lines = calloc(function->child_count, sizeof(*lines));

	if (!lines)
		return -ENOMEM;
	for (size_t i = 0; i < function->child_count; i++) {
		const struct row *row = &function->children[i];
		const struct profile_frame *frame = &profile->frames.items[row->group.item];

		lines[i] = (struct weighed_line){ frame->file, frame->line, row->cost };
	}
	qsort(lines, function->child_count, sizeof(*lines), compare_lines);
	print_heading(annotation);
	for (size_t first = 0, end = 0; first < function->child_count; first = end) {
		while (end < function->child_count && lines[end].file == lines[first].file)
			end++;
		if (lines[first].file)
			print_file(annotation, lines + first, end - first);
		else
			print_line(annotation, lines[first].cost, 0, "(no line is known)");
	}
	return 0;
}

/* The instructions that are shown, and the files that they come from. */
struct listing {
	struct disassembly disassembly;
	VECTOR(const struct listed_instruction *) shown;
	struct interner paths;
	VECTOR(struct source_file) sources; /* by the id of the path, less one */
};

static void listing_deinit(struct listing *listing)
{
	vector_for_each(source, &listing->sources)
		source_file_deinit(source);
	vector_deinit(&listing->sources);
	interner_deinit(&listing->paths);
	vector_deinit(&listing->shown);
	disassembly_deinit(&listing->disassembly);
}

static bool has_weight(const struct listed_instruction *instruction)
{
	return instruction->cost.total.weight || instruction->cost.total.count;
}

static int choose_instructions(struct listing *listing, size_t context)
{
	const struct listed_instruction *all = listing->disassembly.instructions.items;
	size_t count = listing->disassembly.instructions.count;

	for (size_t i = 0, next = 0; i < count; i++) {
		if (!has_weight(&all[i]))
			continue;
		/* One instruction takes no more room than the mark that would replace it. */
		if (!next || i > next + context + 1)
			next = i - MIN(i, context);
		for (; next < MIN(i + context + 1, count); next++)
			if (vector_push(&listing->shown, &all[next]))
				return -ENOMEM;
	}
	return 0;
}

/* A file is read, and its path printed, the first time. NULL if memory runs out. */
static const struct source_file *source_of(const struct annotation *annotation,
					   struct listing *listing,
					   const struct listed_instruction *instruction)
{
	uint32_t id;

	if (interner_add(&listing->paths, instruction->file, strlen(instruction->file), &id) < 0)
		return NULL;
	if (id > listing->sources.count) {
		if (vector_resize(&listing->sources, id))
			return NULL;
		read_source(annotation, &listing->sources.items[id - 1], instruction->file,
			    instruction->header.line);
	}
	return &listing->sources.items[id - 1];
}

static void print_source_of(const struct annotation *annotation, const struct source_file *source,
			    const struct listed_instruction *instruction)
{
	AUTO_BUFFER struct buffer line = { 0 }, text = { 0 };
	const char *name = basename(instruction->file);

	if (!instruction->header.line) {
		print_row(annotation, NULL, "", "(no line is known)");
		return;
	}
	source_file_put_line(&line, source, instruction->header.line);

	const char *code = buffer_string(&line);

	code += strspn(code, " ");
	text_put_printable(&text, name, strlen(name));
	buffer_printf(&text, ":%" PRIu32 "%s%s", instruction->header.line, *code ? "  " : "", code);
	print_row(annotation, NULL, "", buffer_string(&text));
}

static void print_instruction(const struct annotation *annotation,
			      const struct listed_instruction *instruction)
{
	AUTO_BUFFER struct buffer text = { 0 };
	struct quantity address;

	snprintf(address.text, sizeof(address.text), "0x%" PRIx64, instruction->header.address);
	buffer_put_text(&text, "    ");
	text_put_printable(&text, instruction->text, strlen(instruction->text));
	print_row(annotation, has_weight(instruction) ? &instruction->cost : NULL, address.text,
		  buffer_string(&text));
}

static int print_listing(const struct annotation *annotation, struct listing *listing)
{
	const struct listed_instruction start = { .file = "" }, *previous = &start;

	print_heading(annotation);
	vector_for_each(shown, &listing->shown)
		if ((*shown)->header.line && !source_of(annotation, listing, *shown))
			return -ENOMEM;
	print_titles(annotation, "Address");
	vector_for_each(shown, &listing->shown) {
		const struct listed_instruction *next = *shown;

		if (previous != &start &&
		    previous->header.offset + previous->header.size != next->header.offset) {
			print_row(annotation, NULL, "", "...");
			previous = &start;
		}
		if (next->header.line != previous->header.line ||
		    (next->header.line && strcmp(next->file, previous->file) != 0))
			print_source_of(annotation,
					next->header.line ? source_of(annotation, listing, next)
							  : NULL,
					next);
		print_instruction(annotation, next);
		previous = next;
	}
	if (has_weight(&listing->disassembly.elsewhere))
		print_row(annotation, &listing->disassembly.elsewhere.cost, "",
			  "(in code whose instructions have no known start)");
	return 0;
}

/* A function that cannot be disassembled sets @refused, and does not keep the others from it. */
static int print_instructions(const struct annotation *annotation, bool *refused)
{
	AUTO(listing_deinit) struct listing listing = { 0 };
	const struct profile *profile = annotation->profile;

	fflush(annotation->out);
	if (disassembly_load(&listing.disassembly, profile, annotation->selection,
			     profile->frames.items[annotation->function->group.item].function,
			     annotation->arguments->binary)) {
		*refused = true;
		return 0;
	}
	return choose_instructions(&listing, annotation->arguments->context)
		       ?: print_listing(annotation, &listing);
}

static bool has_lines(const struct profile *profile, const struct row *function)
{
	for (size_t i = 0; i < function->child_count; i++)
		if (profile->frames.items[function->children[i].group.item].file)
			return true;
	return false;
}

static int annotate(const struct arguments *arguments, const struct profile *profile,
		    const struct selection *selection, const struct table *table)
{
	AUTO(vector_guard) id_vector matches = { 0 };
	bool can_show = false, refused = false;
	struct output output;
	int r = 0;

	for (uint32_t i = 0; i < table->root->child_count; i++) {
		if (!group_matches(profile, &table->root->children[i].group, arguments->function))
			continue;
		r = r ?: vector_push(&matches, i);
		can_show |= arguments->shows_instructions ||
			    has_lines(profile, &table->root->children[i]);
	}
	if (!matches.count)
		log_message("'%s' is in the recording, but in none of the selected samples",
			    arguments->function);
	else if (!can_show)
		log_message(
			"the recording has no source lines for '%s'; build with -g, or add debug "
			"files with 'profctl symbolize', or add --asm",
			arguments->function);
	if (!can_show || output_open(NULL, NULL, 0, &output))
		return EXIT_FAILURE;
	table_print_heading(output.file, profile, table);
	for (size_t i = 0; !r && i < matches.count; i++) {
		const struct annotation annotation = {
			.arguments = arguments,
			.profile = profile,
			.selection = selection,
			.table = table,
			.function = &table->root->children[matches.items[i]],
			.out = output.file,
			.display = display_of(output.file),
		};

		r = arguments->shows_instructions ? print_instructions(&annotation, &refused)
						  : print_function(&annotation);
	}
	return output_finish(&output, r) ?: refused ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_annotate(int argc, char **argv)
{
	AUTO(arguments_deinit) struct arguments arguments = { .context = DEFAULT_CONTEXT };
	AUTO(profile_destroy_guard) struct profile *profile = NULL;
	AUTO(table_destroy_guard) struct table *table = NULL;
	struct query query = { .by = { DIMENSION_FUNCTION, DIMENSION_LINE },
			       .by_count = 2,
			       .sort_by_total = true };
	int status = parse_arguments(&arguments, argc, argv);

	if (status)
		return status;

	const struct profile_options sums = { .merging = reader_merging(&arguments.selection) };

	if (reader_load(arguments.path, &arguments.selection, &sums, &profile) ||
	    selection_options_resolve(&arguments.selection, profile, &query.selection) ||
	    filter_check(profile, &(struct filter){ DIMENSION_FUNCTION, arguments.function,
						    .anywhere = true }))
		return EXIT_FAILURE;

	int r = query_run(profile, &query, &table);

	if (r) {
		log_errno(r, "cannot annotate %s", arguments.function);
		return EXIT_FAILURE;
	}
	return annotate(&arguments, profile, &query.selection, table);
}
