/*
 * profd-perfparser stands in for the perfparser that Hotspot and Qt Creator run. It takes their
 * options, and has profctl write the stream that they expect.
 */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/cleanup.h"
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
		else if (!strcmp(words[i], "--kallsyms"))
			result = add_words(&request->import_options, (const char **)&words[i++], 2);
		else if (!strcmp(words[i], "--sysroot"))
			result = add_directories(request, "--sysroot", words[++i]);
		else if (!strcmp(words[i], "--debug") || !strcmp(words[i], "--app") ||
			 !strcmp(words[i], "--extra"))
			result = add_directories(request, "--debug-dir", words[++i]);
	}
	return result;
}

/* Gives it @fd as its descriptor @role. Returns its pid, or -1. */
static pid_t start_profctl(const char *const *words, int fd, int role)
{
	AUTO_FREE char *path = NULL;
	AUTO(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
	pid_t child = -1;

	posix_spawn_file_actions_init(&actions);

	int error = program_path("bin/profctl", &path);

	if (!error)
		error = -posix_spawn_file_actions_adddup2(&actions, fd, role);
	if (!error)
		error = -posix_spawn(&child, path, &actions, NULL, (char *const *)words, environ);
	if (error)
		log_errno(error, "cannot run profctl");
	return error ? -1 : child;
}

/* profctl explains its own failures. */
static bool succeeds(pid_t child)
{
	int status;

	return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && !status;
}

static pid_t start_export(const char *recording, const char *encoding, int input)
{
	const char *words[] = { "profctl", "export", "--format", encoding, "--", recording, NULL };

	return start_profctl(words, input, STDIN_FILENO);
}

static pid_t start_import(const struct request *request, int output)
{
	AUTO(vector_guard) word_list words = { 0 };
	const char *first[] = { "profctl", "import", "-o", "-" };
	const char *last[] = { "--", request->input, NULL };

	if (add_words(&words, first, ARRAY_SIZE(first)) ||
	    add_words(&words, request->import_options.items, request->import_options.count) ||
	    add_words(&words, last, ARRAY_SIZE(last)))
		return -1;
	return start_profctl(words.items, output, STDOUT_FILENO);
}

static int import_and_export(const struct request *request)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0) {
		log_errno(-errno, "cannot make a pipe");
		return EXIT_DATA_ERROR;
	}

	pid_t importer = start_import(request, ends[1]);
	pid_t exporter = start_export("-", request->encoding, ends[0]);

	close(ends[0]);
	close(ends[1]);

	bool imported = succeeds(importer);

	return succeeds(exporter) && imported ? 0 : EXIT_DATA_ERROR;
}

static int convert(const struct request *request)
{
	char magic[8] = { 0 };

	/* Qt Creator pipes in what perf is recording. */
	if (!strcmp(request->input, "-"))
		return import_and_export(request);

	AUTO_CLOSE int fd = open(request->input, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || pread(fd, magic, sizeof(magic), 0) < 0) {
		log_errno(-errno, "cannot read %s", request->input);
		return EXIT_CANNOT_OPEN;
	}
	if (!memcmp(magic, "PERFILE2", sizeof(magic)))
		return import_and_export(request);
	return succeeds(start_export(request->input, request->encoding, STDIN_FILENO))
		       ? 0
		       : EXIT_BAD_MAGIC;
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
