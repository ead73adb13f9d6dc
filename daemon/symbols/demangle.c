#include "daemon/symbols/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>

/* A few hundred mangled bytes can stand for gigabytes. */
#define MAX_DEMANGLED_BYTES (64 * KIB)

struct output {
	struct buffer *buffer;
	size_t limit;
	jmp_buf too_long;
};

static bool is_clone_word(const char *word, size_t length)
{
	static const char *const words[] = { "cold",       "constprop", "isra", "llvm",
					     "localalias", "lto_priv",  "part", "specialized",
					     "__uniq",     "__part" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (strlen(words[i]) == length && memcmp(words[i], word, length) == 0)
			return true;
	return false;
}

/* The length of @name without endings such as ".constprop.0.isra.0". */
static size_t length_without_clones(const char *name, size_t length)
{
	const char *dot;

	for (size_t end = length; (dot = memrchr(name, '.', end)) && dot > name;) {
		size_t word = (size_t)(name + end - dot) - 1;

		end = (size_t)(dot - name);
		if (is_clone_word(dot + 1, word))
			length = end;
		else if (!word || strspn(dot + 1, "0123456789") < word)
			break;
	}
	return length;
}

/* @length is that of @name without what look like clone suffixes. */
static bool is_go_name(const char *name, size_t length)
{
	const char *suffix = name + length;

	if (strcspn(name, "./") < length)
		return true;
	/* Compilers number all their other suffixes. */
	return strcmp(suffix, ".cold") != 0 && strcmp(suffix, ".localalias") != 0 &&
	       !strpbrk(suffix, "0123456789");
}

static void put_piece(const char *text, size_t size, void *context)
{
	struct output *output = context;

	if (output->buffer->size + size > output->limit)
		longjmp(output->too_long, 1);
	buffer_put(output->buffer, text, size);
}

/* These two demanglers work on the stack, so they can be left by a jump. */
static bool put_demangled(const char *mangled, struct buffer *out)
{
	struct output output = { .buffer = out, .limit = MAX_DEMANGLED_BYTES };

	if (setjmp(output.too_long))
		return false;
	/* Rust's legacy names are also valid C++ ones, so it goes first. */
	if (rust_demangle_callback(mangled, DMGL_NO_OPTS, put_piece, &output))
		return true;
	out->size = 0;
	return cplus_demangle_v3_callback(mangled, DMGL_NO_OPTS, put_piece, &output);
}

const char *demangle(const char *name, struct buffer *scratch)
{
	const char *stub = strstr(name, "@plt") ?: name + strlen(name);
	size_t length = length_without_clones(name, (size_t)(stub - name));
	bool mangled = name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');

	/* In Go's "main.part" or "main.(*T).part", the word is the function's own name. */
	if (!mangled && (name + length == stub || is_go_name(name, length)))
		return name;

	AUTO_FREE char *bare = strndup(name, length);
	if (!bare)
		return name;
	scratch->size = 0;
	if (!mangled || !put_demangled(bare, scratch)) {
		scratch->size = 0;
		buffer_put_text(scratch, bare);
	}
	buffer_put_text(scratch, stub);

	const char *text = buffer_string(scratch);

	return text[0] ? text : name;
}
