/* The Xids in the kernel's log. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/doctor/facts.h"

/* A record reads "4,812,3600000000,-;NVRM: Xid (PCI:0000:05:00): 79, ...". Old drivers omit "PCI:".
 */
static void add_record(struct doctor_facts *facts, const char *record)
{
    static const char start[] = ";NVRM: Xid (";
    const char *text = strchr(record, ';'), *number = text ? strstr(text, "): ") : NULL;
    const char *first_comma = strchr(record, ',');
    const char *time = first_comma ? strchr(first_comma + 1, ',') : NULL;
    if (!number || !time || strncmp(text, start, strlen(start)) != 0)
        return;
    text += strlen(start);
    text += strncmp(text, "PCI:", 4) == 0 ? 4 : 0;
    struct past_xid found = {.xid = (int)strtol(number + strlen("): "), NULL, 10)};

    /* The id of a MIG instance may follow the bus id. */
    if (!bus_id_parse(phrase("%.*s", (int)strcspn(text, " )"), text).text, found.bus))
        return;
    struct past_xid *kept = facts->xids, *const end = facts->xids + facts->xid_count;
    while (kept < end && (kept->xid != found.xid || strcmp(kept->bus, found.bus) != 0))
        kept++;
    if (kept == facts->xids + FACTS_MAX_XIDS)
        return;
    if (kept == end)
        facts->xids[facts->xid_count++] = found;
    kept->count++;
    kept->last_seconds = strtod(time + 1, NULL) / 1e6;
}

void facts_read_xids(const struct doctor_host *host, struct doctor_facts *facts)
{
    /* A read gives one record, and fails if the buffer is too small for it. */
    static char buffer[1 << 14];
    char path[PATH_MAX], record[1024];
    facts_begin_step(facts, "reading the kernel's log");
    snprintf(path, sizeof path, "%s/dev/kmsg", host->root);
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    FILE *log = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    if (!log) {
        facts->kernel_log_error = errno;
        return;
    }
    setvbuf(log, buffer, _IOFBF, sizeof buffer);

    /* Some containers put an empty file there. EPIPE says that records were overwritten meanwhile.
     */
    facts->kernel_log_error = ENODATA;
    for (errno = 0; fgets(record, sizeof record, log) || errno == EPIPE; errno = 0) {
        facts->kernel_log_error = 0;
        if (errno == EPIPE)
            clearerr(log);
        else
            add_record(facts, record);
    }
    fclose(log);
}
