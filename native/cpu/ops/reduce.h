/* The reductions that take more than one fold. Each leaves a result for each of a group's lines in
 * group->totals[0], as a double, or as an int64 for a product of integers. */
#pragma once

#include "core/attributes.h"
#include "cpu/loops/lines.h"

/* In statistics.c. The group's scalars must be floats, and its lines must not be empty. */
int ndv_means(const ndv_line_group *group);
int ndv_variances(const ndv_line_group *group, double correction, bool roots);
int ndv_logsumexps(const ndv_line_group *group);

/* In running.c. The group's scalars must be floats or int64, and its job must be sequential. */
int ndv_products(const ndv_line_group *group);
