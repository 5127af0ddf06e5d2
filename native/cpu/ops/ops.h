/* This folder has the CPU's driver for each op. They are declared by their rows in core/ops.def. */
#pragma once

#include "core/ops.h"
