/* The figures, in the shapes that an editor asks for. A result is NULL if there is nothing to show.
 */
#pragma once

#include "client/lsp/feed.h"
#include "client/lsp/figures.h"

struct scene {
	struct feed feed;
	struct workspace workspace;
	struct figures figures;
};

/* These take the parameters of the textDocument/ requests of the same names. */
json_t *features_inlay_hints(struct scene *scene, const json_t *params);
json_t *features_code_lenses(struct scene *scene, const json_t *params);
json_t *features_hover(struct scene *scene, const json_t *params);

/* The parameters of the profd/figures notification. */
json_t *features_overview(const struct scene *scene);

/* The file that a request's textDocument names. */
uint32_t features_file(struct scene *scene, const json_t *params);
