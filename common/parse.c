#include "common/parse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/macros.h"

#define DIGITS "0123456789"

int parse_unsigned(const char *text, uint64_t min, uint64_t max, uint64_t *ret)
{
	if (!*text || text[strspn(text, DIGITS)])
		return -EINVAL;

	errno = 0;
	uint64_t value = strtoull(text, NULL, 10);

	if (errno || value < min || value > max)
		return -ERANGE;
	*ret = value;
	return 0;
}

static uint64_t unit_ns(const char *name)
{
	static const struct {
		const char *name;
		uint64_t ns;
	} units[] = {
		{ "ns", 1 },
		{ "us", NS_PER_US },
		{ "ms", NS_PER_MS },
		{ "s", NS_PER_S },
		{ "", NS_PER_S },
		{ "m", 60 * NS_PER_S },
		{ "min", 60 * NS_PER_S },
		{ "h", 3600 * NS_PER_S },
	};

	for (size_t i = 0; i < ARRAY_SIZE(units); i++)
		if (!strcmp(name, units[i].name))
			return units[i].ns;
	return 0;
}

/* Not strtod(): it follows the locale, and rounds. */
int parse_duration(const char *text, uint64_t *ret_ns)
{
	size_t whole_digits = strspn(text, DIGITS);
	const char *fraction = text + whole_digits + (text[whole_digits] == '.');
	size_t fraction_digits = strspn(fraction, DIGITS);
	const char *suffix = fraction + fraction_digits;
	uint64_t unit = unit_ns(suffix + strspn(suffix, " "));

	if (!unit || !(whole_digits + fraction_digits))
		return -EINVAL;

	uint64_t whole = whole_digits ? strtoull(text, NULL, 10) : 0;

	if (whole >= INT64_MAX / unit)
		return -ERANGE;

	uint64_t total = whole * unit;

	for (size_t i = 0; i < fraction_digits; i++) {
		unit /= 10;
		total += (uint64_t)(fraction[i] - '0') * unit;
	}
	*ret_ns = total;
	return 0;
}
