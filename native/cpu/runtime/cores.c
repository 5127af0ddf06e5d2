/* How many cores the process may really use. In a container that is far fewer than it can see. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "cpu/runtime/settings.h"

/* Tests point this at a tree of their own. */
#ifndef NDV_SYSTEM_ROOT
#define NDV_SYSTEM_ROOT ""
#endif

/* Leaves the numbers alone if the file is missing or says "max". */
static void read_numbers(const char *folder, const char *name, long *first, long *second) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fscanf(file, "%ld", first) == 1 && second && fscanf(file, "%ld", second) != 1) *second = 0;
    fclose(file);
}

/* The hardware threads of a core share its vector units, so they count as one. Each core goes by
 * the first in the list of its threads. */
static int cores_in_affinity_mask(void) {
    cpu_set_t mask[8], cores[8] = {0}; /* 8192 CPUs */
    if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
    for (long cpu = 0; cpu < CHAR_BIT * (long)sizeof mask; cpu++) {
        if (!CPU_ISSET_S(cpu, sizeof mask, mask)) continue;
        char folder[64];
        snprintf(folder, sizeof folder, NDV_SYSTEM_ROOT "/sys/devices/system/cpu/cpu%ld", cpu);
        long first = cpu;
        read_numbers(folder, "topology/thread_siblings_list", &first, NULL);
        CPU_SET_S(first, sizeof cores, cores);
    }
    return (int)max64(CPU_COUNT_S(sizeof cores, cores), 1);
}

static int64_t cores_in_quota(const char *folder) {
    long quota = 0, period = 0;
    read_numbers(folder, "cpu.max", &quota, &period);       /* cgroup v2 */
    read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL); /* cgroup v1 */
    read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    return quota > 0 && period > 0 ? ceil_div(quota, period) : INT_MAX;
}

/* A quota on any ancestor binds too, and a container may see only the root. */
static int64_t cores_in_cgroup(const char *mount, const char *group) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", mount, group);
    int64_t cores = cores_in_quota(folder);
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        cores = min64(cores, cores_in_quota(folder));
    }
    return cores;
}

static bool lists_cpu(char *controllers) {
    for (char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0) return true;
    return false;
}

int ndv_usable_cores(void) {
    int64_t cores = cores_in_affinity_mask();
    FILE *groups = fopen(NDV_SYSTEM_ROOT "/proc/self/cgroup", "re");
    if (!groups) return (int)cores;
    for (char line[1024]; fgets(line, sizeof line, groups);) { /* id:controllers:group */
        char *group = line;
        group[strcspn(group, "\n")] = '\0';
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group) continue;
        if (!*controllers)
            cores = min64(cores, cores_in_cgroup(NDV_SYSTEM_ROOT "/sys/fs/cgroup", group));
        else if (lists_cpu(controllers))
            cores = min64(cores, cores_in_cgroup(NDV_SYSTEM_ROOT "/sys/fs/cgroup/cpu", group));
    }
    fclose(groups);
    return (int)cores;
}
