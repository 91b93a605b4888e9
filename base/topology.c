#include "topology.h"

#include <stdlib.h>

enum { PATH_SIZE = 512 };

// ---- Linux. Any of these files may be hidden, as on Android; then it does not lower the count.

// The `index`-th number in a file, or -1 if there is no such file.
static long read_number(const char *directory, const char *name, int index) {
    char path[2 * PATH_SIZE], line[128] = "", *next = line;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "r");
    if (!file)
        return -1;
    long number = 0;
    for (bool ok = fgets(line, sizeof line, file); ok && index >= 0; index--)
        number = strtol(next, &next, 10);
    fclose(file);
    return number;
}

// The CPUs that one control group's quota pays for, rounded up; 0 if it has none.
static long quota_of(const char *directory) {
    long quota = read_number(directory, "cpu.max", 0),
         period = read_number(directory, "cpu.max", 1);
    if (quota <= 0) { // version 1
        quota = read_number(directory, "cpu.cfs_quota_us", 0);
        period = read_number(directory, "cpu.cfs_period_us", 0);
    }
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : 0;
}

// A quota on any group above ours counts too. In a container, ours is often the topmost.
static int limit_by_groups(const char *root, const char *mount, char *group, int threads) {
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char directory[PATH_SIZE];
        *end = 0;
        snprintf(directory, sizeof directory, "%s/sys/fs/cgroup%s%s", root, mount, group);
        long quota = quota_of(directory);
        if (quota > 0 && quota < threads)
            threads = (int)quota;
    }
    return threads;
}

// Lines are "0::GROUP" in version 2, and "N:cpu,cpuacct:GROUP" in version 1.
static int limit_by_quota(const char *root, int threads) {
    char line[PATH_SIZE];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "r");
    if (!file)
        return threads;
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        char *group = strchr(line, '/');
        if (group && strncmp(line, "0::", 3) == 0)
            threads = limit_by_groups(root, "", group, threads);
        else if (group && (strstr(line, ":cpu:") || strstr(line, ":cpu,") || strstr(line, ",cpu:")))
            threads = limit_by_groups(root, "/cpu", group, threads);
    }
    fclose(file);
    return threads;
}

static long read_cpu(const char *root, int cpu, const char *name) {
    char directory[PATH_SIZE];
    snprintf(directory, sizeof directory, "%s/sys/devices/system/cpu/cpu%d", root, cpu);
    return read_number(directory, name, 0);
}

// One thread for each core: SMT siblings share its arithmetic and caches. A phone's little cores
// are left out, since each step would end up waiting for one of them.
int topology_threads(const char *root, const int *cpus, int count) {
    long fastest = -1;
    for (int i = 0; i < count; i++) {
        long capacity = read_cpu(root, cpus[i], "cpu_capacity");
        fastest = MAX(fastest, capacity);
    }
    bool taken[MAX_CPUS] = {0};
    int cores = 0;
    for (int i = 0; i < count; i++) {
        long capacity = read_cpu(root, cpus[i], "cpu_capacity");
        long first_sibling = read_cpu(root, cpus[i], "topology/thread_siblings_list");
        long core = first_sibling >= 0 && first_sibling < MAX_CPUS ? first_sibling : cpus[i];
        if (!taken[core] && (capacity < 0 || capacity >= fastest / 2))
            cores++;
        taken[core] = true;
    }
    return limit_by_quota(root, MAX(cores, 1));
}

// ---- macOS

static bool read_level(Sysctl *query, int level, const char *key, void *value, size_t size) {
    char name[64];
    snprintf(name, sizeof name, "hw.perflevel%d.%s", level, key);
    return query(name, value, &size, NULL, 0) == 0;
}

// Each kind of core is a level, and level 0 is the fastest. Level 1 holds "Efficiency" cores on
// most chips, but "Performance" cores on an M5 Pro, whose level 0 is "Super".
int topology_apple_threads(Sysctl *query) {
    int threads = 0, cores;
    for (int level = 0; read_level(query, level, "physicalcpu", &cores, sizeof cores); level++) {
        char name[64] = "";
        bool named = read_level(query, level, "name", name, sizeof name - 1);
        if (level == 0 || (named && strcmp(name, "Efficiency") != 0))
            threads += cores;
    }
    if (threads == 0) // before macOS 12 there are no levels
        query("hw.physicalcpu", &threads, &(size_t){sizeof threads}, NULL, 0);
    return MAX(threads, 1);
}
