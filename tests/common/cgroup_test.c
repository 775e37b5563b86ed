/* The memory that a process may take, on fake machines. */
#include <criterion/criterion.h>
#include <inttypes.h>
#include <string.h>

#include "common/cgroup.h"
#include "tests/support/temp_folder.h"

enum { MACHINE_BYTES = 1024000 };

#define V2_MOUNT "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_MOUNT "35 24 0:31 / /cg/memory rw shared:9 - cgroup cgroup rw,memory\n"
#define V1_UNLIMITED "9223372036854771712\n"

TestSuite(cgroup, .timeout = 30, .fini = temp_folder_remove);

static void make_machine(const char *groups, const char *mounts)
{
    temp_folder_write("proc/meminfo",
                      "MemTotal: 4000 kB\nMemFree: 10 kB\nMemAvailable:   1000 kB\n");
    temp_folder_write("proc/self/cgroup", groups);
    temp_folder_write("proc/self/mountinfo", mounts);
}

static void require_available(uint64_t expected)
{
    uint64_t bytes = 0;
    muster_error error;
    cr_assert_eq(cgroup_available(temp_folder_path(), &bytes, &error), MUSTER_OK, "%s", error.text);
    cr_assert_eq(bytes, expected, "%" PRIu64 " bytes, not %" PRIu64, bytes, expected);
}

Test(cgroup, without_groups_the_machine_decides)
{
    make_machine("", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\nnonsense\n");
    require_available(MACHINE_BYTES);
}

Test(cgroup, a_machine_that_does_not_tell_its_memory_is_an_error)
{
    temp_folder_write("proc/meminfo", "MemTotal: 4000 kB\n");
    uint64_t bytes = 0;
    muster_error error;
    cr_assert_eq(cgroup_available(temp_folder_path(), &bytes, &error), MUSTER_SYSTEM);
    cr_assert_not_null(strstr(error.text, "MemAvailable"));
}

Test(cgroup, v2_subtracts_usage_but_not_the_file_cache)
{
    make_machine("0::/job\n", V2_MOUNT);
    temp_folder_write("cg/job/memory.max", "max\n");
    temp_folder_write("cg/job/memory.current", "3000\n");
    require_available(MACHINE_BYTES);
    temp_folder_write("cg/job/memory.max", "10000\n");
    require_available(7000);
    temp_folder_write("cg/job/memory.stat",
                      "file 2500\nshmem 1000\ninactive_file 1100\nactive_file 400\n");
    require_available(8500);
    temp_folder_write("cg/job/memory.high", "5000\n");
    require_available(3500);
    temp_folder_write("cg/job/memory.current", "9000\n");
    require_available(0);
}

Test(cgroup, v2_heeds_the_tightest_group_above_and_no_sibling)
{
    make_machine("0::/slurm/job/step\n", V2_MOUNT);
    temp_folder_write("cg/slurm/job/step/memory.max", "9000\n");
    temp_folder_write("cg/slurm/job/memory.max", "max\n");
    temp_folder_write("cg/slurm/other/memory.max", "1\n");
    temp_folder_write("cg/slurm/memory.max", "20000\n");
    require_available(9000);
    temp_folder_write("cg/slurm/memory.current", "16000\n");
    require_available(4000);
}

Test(cgroup, v2_in_a_container_has_its_limit_at_the_top)
{
    make_machine("0::/\n", V2_MOUNT);
    temp_folder_write("cg/memory.max", "6000\n");
    require_available(6000);
}

Test(cgroup, v1_reads_the_memory_controller_alone)
{
    make_machine("5:cpu,cpuacct:/other\n4:memory:/job\n0::/\n",
                 "34 24 0:30 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n" V1_MOUNT);
    temp_folder_write("cg/cpu/job/memory.limit_in_bytes", "1\n");
    temp_folder_write("cg/memory/other/memory.limit_in_bytes", "2\n");
    temp_folder_write("cg/memory/job/memory.limit_in_bytes", V1_UNLIMITED);
    require_available(MACHINE_BYTES);
    temp_folder_write("cg/memory/job/memory.limit_in_bytes", "10000\n");
    temp_folder_write("cg/memory/job/memory.usage_in_bytes", "3000\n");
    temp_folder_write("cg/memory/job/memory.stat",
                      "inactive_file 1\ntotal_inactive_file 500\ntotal_active_file 200\n");
    require_available(7700);
}

Test(cgroup, v1_in_a_container_sees_only_its_part_of_the_hierarchy)
{
    make_machine("4:memory:/docker/abc/inner\n",
                 "35 24 0:31 /docker/abc /cg/memory ro master:9 - cgroup cgroup rw,memory\n");
    temp_folder_write("cg/memory/memory.limit_in_bytes", V1_UNLIMITED);
    temp_folder_write("cg/memory/memory.stat", "hierarchical_memory_limit 8000\n");
    require_available(8000);
    temp_folder_write("cg/memory/inner/memory.limit_in_bytes", "5000\n");
    require_available(5000);
}

Test(cgroup, both_versions_at_once_give_the_lesser)
{
    make_machine("4:memory:/a\n0::/b\n", V2_MOUNT V1_MOUNT);
    temp_folder_write("cg/memory/a/memory.limit_in_bytes", "5000\n");
    temp_folder_write("cg/b/memory.max", "6000\n");
    require_available(5000);
    temp_folder_write("cg/b/memory.max", "4000\n");
    require_available(4000);
}
