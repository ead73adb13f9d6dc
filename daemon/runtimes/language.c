#include "daemon/runtimes/language.h"

#include <stdio.h>

#include "common/macros.h"

#define CUT_MARK "..."

int language_add_function(const struct language *language, struct described_functions *functions,
			  uint64_t now_ns, struct cursor description)
{
	struct walk_function function;
	char texts[FUNCTION_TEXT_COUNT][sizeof(function.texts[0].bytes) + sizeof(CUT_MARK)];
	AUTO_BUFFER struct buffer name = { 0 };

	cursor_read(&description, &function, sizeof(function));
	if (description.failed || !function.id)
		return 0;
	for (size_t i = 0; i < FUNCTION_TEXT_COUNT; i++) {
		const struct walk_text *text = &function.texts[i];

		snprintf(texts[i], sizeof(texts[i]), "%.*s%s",
			 (int)MIN(text->length, sizeof(text->bytes)), (const char *)text->bytes,
			 text->length > sizeof(text->bytes) ? CUT_MARK : "");
	}
	language->put_name(&name, texts[FUNCTION_SCOPE], texts[FUNCTION_NAME], &function);

	const struct function_facts facts = {
		.name = buffer_string(&name),
		.file = texts[FUNCTION_FILE][0] ? texts[FUNCTION_FILE] : language->own_code,
		.first_line = (uint32_t)MAX((int32_t)function.first_line, 0),
	};

	return buffer_status(&name)
		       ?: described_functions_add(functions, now_ns, function.id, &facts);
}
