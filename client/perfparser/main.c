/*
 * profd-perfparser stands in for the perfparser that Hotspot and Qt Creator run. It takes their
 * options, and has profctl write the stream that they expect.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/buffer.h"
#include "common/log.h"
#include "common/programs.h"
#include "common/vector.h"

/* Both programs turn perfparser's exit status into their own message. */
enum {
	EXIT_CANNOT_OPEN = 2,
	EXIT_BAD_MAGIC = 3,
	EXIT_DATA_ERROR = 5,
};

typedef VECTOR(const char *) word_list;

struct request {
	const char *input;
	const char *encoding;
	word_list import_options;
};

static int add_words(word_list *words, const char *const *added, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (vector_push(words, added[i]))
			return -ENOMEM;
	return 0;
}

/* Both programs pass long lists of places to look in, many of which do not exist. */
static int add_directories(struct request *request, const char *option, char *list)
{
	for (char *path; (path = strsep(&list, ":"));) {
		const char *words[] = { option, path };
		struct stat status;

		if (!stat(path, &status) && S_ISDIR(status.st_mode) &&
		    add_words(&request->import_options, words, ARRAY_SIZE(words)))
			return -ENOMEM;
	}
	return 0;
}

/* Options come and go between versions, so unknown ones are passed over. */
static int parse_options(int count, char **words, struct request *request)
{
	int result = 0;

	for (int i = 1; i + 1 < count && !result; i++) {
		if (!strcmp(words[i], "--input"))
			request->input = words[++i];
		else if (!strcmp(words[i], "--max-frames")) /* only Hotspot passes this */
			request->encoding = "qperfstream";
		else if (!strcmp(words[i], "--sysroot"))
			result = add_directories(request, "--sysroot", words[++i]);
		else if (!strcmp(words[i], "--debug") || !strcmp(words[i], "--app") ||
			 !strcmp(words[i], "--extra"))
			result = add_directories(request, "--debug-dir", words[++i]);
	}
	return result;
}

/* Returns whether it succeeded; profctl explains its own failures. */
static bool run_profctl(const char *const *words)
{
	AUTO_FREE char *path = NULL;
	pid_t child = 0;
	int status;
	int result = program_path("bin/profctl", &path);

	if (!result)
		result = -posix_spawn(&child, path, NULL, NULL, (char *const *)words, environ);
	if (result) {
		log_errno(result, "cannot run profctl");
		return false;
	}
	return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

static bool export(const char *recording, const char *encoding)
{
	const char *words[] = { "profctl", "export", "--format", encoding, "--", recording, NULL };

	return run_profctl(words);
}

static bool import(const struct request *request, const char *recording)
{
	AUTO(vector_guard) word_list words = { 0 };
	const char *first[] = { "profctl", "import", "-o", recording };
	const char *last[] = { "--", request->input, NULL };

	return !add_words(&words, first, ARRAY_SIZE(first)) &&
	       !add_words(&words, request->import_options.items, request->import_options.count) &&
	       !add_words(&words, last, ARRAY_SIZE(last)) && run_profctl(words.items);
}

static bool import_and_export(const struct request *request)
{
	AUTO_BUFFER struct buffer path = { 0 };
	const char *parent = getenv("TMPDIR");

	buffer_printf(&path, "%s/profd-perfparser-XXXXXX", parent && *parent ? parent : "/tmp");

	AUTO_FREE char *directory = strdup(buffer_string(&path));

	if (!directory || !mkdtemp(directory)) {
		log_errno(-errno, "cannot create %s", buffer_string(&path));
		return false;
	}
	path.size = 0;
	buffer_printf(&path, "%s/imported.profd", directory);

	const char *recording = buffer_string(&path);
	bool done = import(request, recording) && export(recording, request->encoding);

	unlink(recording);
	rmdir(directory);
	return done;
}

static int convert(const struct request *request)
{
	char magic[8] = { 0 };

	/* Qt Creator pipes in what perf is recording. */
	if (!strcmp(request->input, "-"))
		return import_and_export(request) ? 0 : EXIT_DATA_ERROR;

	AUTO_CLOSE int fd = open(request->input, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || pread(fd, magic, sizeof(magic), 0) < 0) {
		log_errno(-errno, "cannot read %s", request->input);
		return EXIT_CANNOT_OPEN;
	}
	if (!memcmp(magic, "PERFILE2", sizeof(magic)))
		return import_and_export(request) ? 0 : EXIT_DATA_ERROR;
	return export(request->input, request->encoding) ? 0 : EXIT_BAD_MAGIC;
}

int main(int argc, char **argv)
{
	struct request request = { .input = "-", .encoding = "qperfstream-creator" };
	int status = EXIT_FAILURE;

	if (parse_options(argc, argv, &request))
		log_message("out of memory");
	else if (!strcmp(request.input, "-") && isatty(STDIN_FILENO))
		log_message("give --input FILE, a profd recording or a perf.data file");
	else
		status = convert(&request);
	vector_deinit(&request.import_options);
	return status;
}
