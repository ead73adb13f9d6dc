#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

__attribute__((format(printf, 2, 0))) static void log_line(int error, const char *format,
							   va_list arguments)
{
	AUTO_BUFFER struct buffer line = { 0 };
	char message[4096];

	vsnprintf(message, sizeof(message), format, arguments);
	buffer_printf(&line, "%s: ", program_invocation_short_name);
	text_put_printable(&line, message, strlen(message));
	if (error)
		buffer_printf(&line, ": %s", strerror(-error));
	buffer_put_u8(&line, '\n');
	fputs(buffer_string(&line), stderr);
}

void log_message(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_line(0, format, arguments);
	va_end(arguments);
}

int log_errno(int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_line(error, format, arguments);
	va_end(arguments);
	return error;
}
