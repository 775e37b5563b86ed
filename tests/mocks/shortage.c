/*
 * Preloaded, it makes a resource run out. MOCK_SHORTAGE="KIND N" fails the Nth call of that kind in
 * the process, and "KIND N +" also every later one. The kinds are in `kind_names`.
 * With MOCK_SHORTAGE_DEPTH=D, a call counts only if it is the first from its chain of D callers.
 *
 * The file MOCK_SHORTAGE_LOG gets the line "failed FUNCTION ADDRESS..." at the first failure, with
 * the callers for addr2line, and the line "calls N" when main returns.
 */
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <link.h>
#include <pthread.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* A sanitizer calls these functions before it is ready to check them. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

enum kind { ALLOCATION, MAPPING, DESCRIPTOR, THREAD, KINDS };

static const char *const kind_names[KINDS] = {"allocation", "mapping", "descriptor", "thread"};

enum { MAX_FRAMES = 32, LOGGED_CALLERS = 6, MAX_CHAINS = 1 << 14 };

static uintptr_t program_start, program_end;

static int depth;
static _Atomic uintptr_t chains[MAX_CHAINS];
static _Atomic enum kind chosen = KINDS;
static long first_failure;
static bool lasts;
static int log_file = -1;
static atomic_long calls;
static _Thread_local bool in_user_database __attribute__((tls_model("initial-exec")));

/* The first object is the program. */
static int find_program(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    program_start = object->dlpi_addr;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_flags & PF_X)
            program_end =
                program_start + object->dlpi_phdr[i].p_vaddr + object->dlpi_phdr[i].p_memsz;
    return 1;
}

/* The calls within the program that led here, innermost first. Returns how many there are. */
static int find_callers(uintptr_t callers[MAX_FRAMES])
{
    void *frames[MAX_FRAMES];
    const int frame_count = backtrace(frames, MAX_FRAMES);
    int count = 0;
    for (int i = 0; i < frame_count; i++)
        if ((uintptr_t)frames[i] > program_start && (uintptr_t)frames[i] <= program_end)
            callers[count++] = (uintptr_t)frames[i] - 1 - program_start;
    return count;
}

static void read_variables(void)
{
    const char *wish = getenv("MOCK_SHORTAGE");
    const char *log = getenv("MOCK_SHORTAGE_LOG");
    if (!wish || !log)
        return;
    log_file = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    first_failure = strtol(wish + strcspn(wish, " "), NULL, 10);
    const char *callers = getenv("MOCK_SHORTAGE_DEPTH");
    depth = callers ? (int)strtol(callers, NULL, 10) : 0;
    dl_iterate_phdr(find_program, NULL);
    /* The first backtrace loads a library, which allocates. */
    (void)find_callers((uintptr_t[MAX_FRAMES]){0});
    lasts = first_failure > 0 && strchr(wish, '+');
    for (enum kind kind = 0; kind < KINDS; kind++)
        if (strstr(wish, kind_names[kind]))
            chosen = kind;
}

/* Not dprintf, which allocates. */
static void log_line(const char *line)
{
    if (write(log_file, line, strlen(line)) < 0)
        abort();
}

static void log_calls(void)
{
    char line[64];
    snprintf(line, sizeof line, "calls %ld\n", (long)calls);
    if (chosen != KINDS)
        log_line(line);
}

static bool is_first_from_its_callers(void)
{
    uintptr_t callers[MAX_FRAMES];
    const int count = find_callers(callers);
    uintptr_t hash = 1;
    for (int i = 0; i < count && i < depth; i++)
        hash = hash * 1000003 + callers[i];
    for (uintptr_t slot = hash;; slot++) {
        uintptr_t found = 0;
        if (atomic_compare_exchange_strong(&chains[slot % MAX_CHAINS], &found, hash) ||
            found == hash)
            return found == 0;
    }
}

static void log_failure(const char *function)
{
    uintptr_t callers[MAX_FRAMES];
    const int count = find_callers(callers);
    char line[256];
    int length = snprintf(line, sizeof line, "failed %s", function);
    for (int i = 0; i < count && i < LOGGED_CALLERS; i++)
        length += snprintf(line + length, sizeof line - length, " %#lx", (unsigned long)callers[i]);
    snprintf(line + length, sizeof line - length, "\n");
    log_line(line);
}

UNCHECKED static bool fails(enum kind kind, const char *function)
{
    if (kind != chosen || in_user_database)
        return false;
    if (!lasts || calls < first_failure) {
        if ((depth > 0 && !is_first_from_its_callers()) || ++calls != first_failure)
            return false;
        log_failure(function);
    }
    errno = kind == DESCRIPTOR ? EMFILE : ENOMEM;
    return true;
}

#define FAILS(kind) fails(kind, __func__)

/* Declares `real`, the function of that name that this library hides. */
#define FIND_REAL(name)                    \
    static __typeof__(name) *_Atomic real; \
    if (!real)                             \
    real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name)

#define WRAP(kind, failure, type, name, parameters, arguments) \
    UNCHECKED type name parameters                             \
    {                                                          \
        FIND_REAL(name);                                       \
        return FAILS(kind) ? (failure) : real arguments;       \
    }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
WRAP(ALLOCATION, NULL, void *, malloc, (size_t size), (size))
WRAP(ALLOCATION, NULL, void *, calloc, (size_t count, size_t size), (count, size))
WRAP(ALLOCATION, NULL, void *, realloc, (void *old, size_t size), (old, size))
WRAP(ALLOCATION, NULL, void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(ALLOCATION, ENOMEM, int, posix_memalign, (void **memory, size_t alignment, size_t size),
     (memory, alignment, size))

WRAP(MAPPING, MAP_FAILED, void *, mmap,
     (void *address, size_t size, int access, int flags, int file, off_t offset),
     (address, size, access, flags, file, offset))

WRAP(DESCRIPTOR, -1, int, socket, (int domain, int type, int protocol), (domain, type, protocol))
WRAP(DESCRIPTOR, -1, int, accept4,
     (int listener, __SOCKADDR_ARG address, socklen_t *size, int flags),
     (listener, address, size, flags))
WRAP(DESCRIPTOR, -1, int, epoll_create1, (int flags), (flags))
WRAP(DESCRIPTOR, -1, int, eventfd, (unsigned count, int flags), (count, flags))
WRAP(DESCRIPTOR, -1, int, memfd_create, (const char *name, unsigned flags), (name, flags))
WRAP(DESCRIPTOR, -1, int, getifaddrs, (struct ifaddrs * *list), (list))
WRAP(DESCRIPTOR, NULL, FILE *, fopen, (const char *path, const char *mode), (path, mode))
WRAP(DESCRIPTOR, NULL, DIR *, opendir, (const char *path), (path))

WRAP(THREAD, EAGAIN, int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     (thread, attributes, run, argument))

/* The optional argument that follows `last`, which may be read as a word whether or not it is
 * there. */
#define LAST_ARGUMENT(last)                    \
    va_list arguments;                         \
    va_start(arguments, last);                 \
    const long word = va_arg(arguments, long); \
    va_end(arguments)

UNCHECKED int open(const char *path, int flags, ...)
{
    FIND_REAL(open);
    LAST_ARGUMENT(flags);
    return FAILS(DESCRIPTOR) ? -1 : real(path, flags, word);
}

UNCHECKED int fcntl(int file, int request, ...)
{
    FIND_REAL(fcntl);
    LAST_ARGUMENT(request);
    return request == F_DUPFD_CLOEXEC && FAILS(DESCRIPTOR) ? -1 : real(file, request, word);
}

/* It fails as a whole, because glibc crashes when the first allocation inside it fails. */
int getpwuid_r(uid_t user, struct passwd *entry, char *texts, size_t size, struct passwd **found)
{
    FIND_REAL(getpwuid_r);
    *found = NULL;
    if (FAILS(ALLOCATION) || FAILS(DESCRIPTOR))
        return errno;
    in_user_database = true;
    const int cause = real(user, entry, texts, size, found);
    in_user_database = false;
    return cause;
}

/* Without room for a descriptor that arrives, the kernel delivers the message alone. */
ssize_t recvmsg(int socket, struct msghdr *message, int flags)
{
    FIND_REAL(recvmsg);
    const ssize_t size = real(socket, message, flags);
    struct cmsghdr *header = size < 0 ? NULL : CMSG_FIRSTHDR(message);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS &&
        FAILS(DESCRIPTOR)) {
        int descriptor = -1;
        memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
        close(descriptor);
        memset(header, 0, message->msg_controllen);
        message->msg_controllen = 0;
        message->msg_flags |= MSG_CTRUNC;
    }
    return size;
}

typedef int main_function(int argc, char **argv, char **environment);

static main_function *real_main;

/* Only calls within main fail, since those of libraries' constructors and destructors are not ours.
 */
static int run_main(int argc, char **argv, char **environment)
{
    read_variables();
    const int status = real_main(argc, argv, environment);
    log_calls();
    chosen = KINDS;
    return status;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __libc_start_main(main_function *program, int argc, char **argv, void *init, void *fini,
                      void *loader_fini, void *stack_end)
{
    FIND_REAL(__libc_start_main);
    real_main = program;
    return real(run_main, argc, argv, init, fini, loader_fini, stack_end);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
