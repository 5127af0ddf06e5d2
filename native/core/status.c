/* The message of each thread's latest failure. */
#include <stdarg.h>
#include <stdio.h>

#include "core/base.h"

static _Thread_local char message[NDV_MESSAGE_SIZE];

int ndv_fail(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

const char *ndv_last_error(void) { return message; }

int ndv_abi_version(void) { return NDV_ABI_VERSION; }

int ndv_api_level(void) { return NDV_API_LEVEL; }
