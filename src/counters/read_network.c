/* The files of /sys/class/infiniband, /sys/class/net and /proc/net/snmp. */
#include "counters/read_network.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/parse.h"
#include "topology/gpu_model.h"
#include "topology/probe/sysfs.h"

/* The second line that starts with "Tcp:" has numbers. OutSegs is the 11th, RetransSegs the 12th.
 */
static bool parse_tcp(const char *text, uint64_t *resent, uint64_t *sent)
{
    const char *names = strstr(text, "Tcp:"), *numbers = names ? strstr(names, "\nTcp:") : NULL;
    char words[2][24];
    return numbers &&
           sscanf(numbers, " Tcp: %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %23s %23s", words[0],
                  words[1]) == 2 &&
           parse_digits(words[0], 10, sent) && parse_digits(words[1], 10, resent);
}

/* A port that lacks a counter answers "N/A (no PMA)". AER's files end with a line of the total. */
static bool read_file(const char *path, enum counter_source source, uint64_t *value, uint64_t *sent)
{
    char text[8192], word[24];
    FILE *file = fopen(path, "re");
    text[file ? fread(text, 1, sizeof text - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
    if (source == FROM_TCP)
        return parse_tcp(text, value, sent);
    const char *total = strstr(text, "TOTAL_ERR_");
    const int words = source != FROM_AER ? sscanf(text, "%23s", word)
                      : total            ? sscanf(total, "%*s %23s", word)
                                         : 0;
    return words == 1 && parse_digits(word, 10, value);
}

/* Returns whether the folder has any of the source's counters. */
static bool add_source(struct network_reader *reader, const char *folder,
                       enum counter_source source, enum counter_group group,
                       const struct counter_part *part)
{
    struct counter_table *table = reader->table;
    const int before = table->count;
    for (const struct counter_kind *kind = counter_kinds; kind->key; kind++) {
        char *path = NULL;
        uint64_t value = 0;
        if (kind->source != source || asprintf(&path, "%s/%s", folder, kind->file) < 0)
            continue;
        if (read_file(path, source, &value, &reader->tcp_sent) &&
            counter_table_add(table, kind, group, part, COUNTER_NO_INDEX, value))
            reader->paths[table->count - 1] = path;
        else
            free(path);
    }
    return table->count > before;
}

static void require_source(struct network_reader *reader, const char *folder,
                           enum counter_source source, enum counter_group group,
                           const struct counter_part *part)
{
    if (!add_source(reader, folder, source, group, part))
        counter_table_add_gap(reader->table, group, part, false,
                              source == FROM_RDMA_TRANSPORT
                                  ? "the kernel does not show those of the transport"
                                  : "the kernel does not show them");
}

/* Names the NIC behind a folder of /sys/class, and adds the counters of its PCI function. */
static struct counter_part add_nic(struct network_reader *reader, const char *folder, int port)
{
    struct counter_part part = {.kind = COUNTER_PART_NIC};
    char path[PATH_MAX];
    snprintf(part.name, sizeof part.name, port ? "%.27s:%d" : "%.27s", basename(folder), port);
    snprintf(path, sizeof path, "%s/device", folder);
    sysfs_pci_function(path, part.bus);
    snprintf(path, sizeof path, "%s/sys/bus/pci/devices/%s", reader->root, part.bus);
    if (*part.bus && port <= 1)
        require_source(reader, path, FROM_AER, COUNTERS_PCIE, &part);
    return part;
}

/* The wire of a RoCE port is counted by its interface, and reported under the port's name. */
static void add_roce_interface(struct network_reader *reader, const char *device, int port,
                               const struct counter_part *part)
{
    glob_t found = sysfs_list("%s/device/net/*", device);
    const char *folder = "/nonexistent";
    for (size_t i = found.gl_pathc; i-- > 0;)
        if (sysfs_number(0, "%s/dev_port", found.gl_pathv[i]) == port - 1)
            folder = found.gl_pathv[i];
    require_source(reader, folder, FROM_INTERFACE, COUNTERS_ETHERNET, part);
    globfree(&found);
}

static void add_rdma_device(struct network_reader *reader, const char *device)
{
    char folder[PATH_MAX], layer[32];
    for (int port = 1; *sysfs_line(layer, sizeof layer, "%s/ports/%d/link_layer", device, port);
         port++) {
        const struct counter_part part = add_nic(reader, device, port);
        snprintf(folder, sizeof folder, "%s/ports/%d", device, port);
        if (sysfs_number(0, "%s/device/vendor", device) == VENDOR_AMAZON) {
            require_source(reader, folder, FROM_EFA, COUNTERS_ETHERNET, &part);
        } else if (strcmp(layer, "InfiniBand") == 0) {
            require_source(reader, folder, FROM_INFINIBAND_PORT, COUNTERS_INFINIBAND, &part);
            require_source(reader, folder, FROM_RDMA_TRANSPORT, COUNTERS_INFINIBAND, &part);
        } else {
            require_source(reader, folder, FROM_RDMA_TRANSPORT, COUNTERS_ROCE, &part);
            add_roce_interface(reader, device, port, &part);
        }
    }
}

void network_reader_open(struct network_reader *reader)
{
    glob_t found = sysfs_list("%s/sys/class/infiniband/*", reader->root);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_rdma_device(reader, found.gl_pathv[i]);
    globfree(&found);

    /* Loopback, bridges and the like have no hardware. */
    found = sysfs_list("%s/sys/class/net/*", reader->root);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        if (!sysfs_exists("%s/device", folder) || sysfs_exists("%s/device/infiniband", folder))
            continue;
        const struct counter_part part = add_nic(reader, folder, 0);
        require_source(reader, folder, FROM_INTERFACE, COUNTERS_ETHERNET, &part);
    }
    globfree(&found);
    require_source(reader, reader->root, FROM_TCP, COUNTERS_TCP,
                   &(struct counter_part){.kind = COUNTER_PART_HOST});
}

void network_reader_read(struct network_reader *reader)
{
    struct counter_table *table = reader->table;
    for (int i = 0; i < table->count; i++) {
        struct tracked_counter *counter = &table->counters[i];
        uint64_t value = 0, sent = 0;
        const bool is_read = read_file(reader->paths[i], counter->kind->source, &value, &sent);
        if (is_read && sent > reader->tcp_sent) {
            counter_table_lock(table);
            counter->rise.sent = sent - reader->tcp_sent;
            pthread_mutex_unlock(&table->lock);
        }
        counter_table_record(table, counter, is_read ? &value : NULL);
    }
}

void network_reader_close(struct network_reader *reader)
{
    for (int i = 0; i < reader->table->count; i++)
        free(reader->paths[i]);
}
