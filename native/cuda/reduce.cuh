/* What reduce.cu, the driver of every reduction, takes from statistics.cu. */
#pragma once

#include "cuda/lines.cuh"

/* For the reductions from NDV_MEAN to NDV_LOGSUMEXP. */
int run_statistic(const Lines &lines, const ndv_reduce &how, const ndv_queue *queue);
