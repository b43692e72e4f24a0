/* Calls a generated program with every buffer flush against an inaccessible page.
 *
 * Arguments: "start" or "end", for the side that touches the page, then thread counts. Reads the weights and the
 * inputs from stdin, and writes the outputs for each thread count to stdout. */

#define _DEFAULT_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The program. Its ports are its inputs, and then its outputs. */
extern const int input_count, port_count;
extern size_t port_bytes[], weight_bytes, packed_bytes, arena_bytes, scratch_bytes;
void fenced_measure(void); /* sets those sizes, if they are open */
int fenced_pack(const float *weights, void *packed);
int fenced_run(const void *packed, void *const *ports, void *workspace, int threads);

enum { FENCE = 1 << 20, PAGE = 1 << 16, POISON = 0x7fc0dead };

typedef struct {
    const char *name;
    char *data, *pages;
    size_t bytes, page_bytes;
} buffer;

static buffer weights, packed, workspace, *ports;
static int at_start;

static void require(int holds, const char *complaint)
{
    if (!holds) {
        fprintf(stderr, "%s\n", complaint);
        exit(1);
    }
}

/* Full of NaN. With slack, the program skips to a multiple of 64 bytes, and what it then uses is flush. */
static buffer fenced(const char *name, size_t bytes, int slack)
{
    const size_t page_bytes = (bytes + PAGE - 1) / PAGE * PAGE;
    char *region = mmap(NULL, page_bytes + 2 * FENCE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(region != MAP_FAILED, "out of memory");
    char *pages = region + FENCE;
    mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
    for (size_t i = 0; i < page_bytes / 4; i++)
        ((uint32_t *)pages)[i] = POISON;
    char *data = at_start ? pages : pages + page_bytes - bytes + (slack && bytes % 64 == 0);
    return (buffer){name, data, pages, bytes, page_bytes};
}

static buffer received(const char *name, size_t bytes)
{
    const buffer b = fenced(name, bytes, 0);
    require(fread(b.data, 1, bytes, stdin) == bytes, "too little data on stdin");
    mprotect(b.pages, b.page_bytes, PROT_READ);
    return b;
}

/* The side that is not flush shares its page with poison, which must survive. */
static void release(buffer b)
{
    const uint32_t poison = POISON;
    for (char *word = b.pages; word < b.pages + b.page_bytes; word += 4)
        if ((word + 4 <= b.data || word >= b.data + b.bytes) && memcmp(word, &poison, 4)) {
            fprintf(stderr, "wrote at byte %td of %s, which has %zu\n", word - b.data, b.name, b.bytes);
            exit(1);
        }
    mprotect(b.pages, b.page_bytes, PROT_NONE);
}

static void blame(buffer b, const char *address)
{
    if (b.name && address >= b.pages - FENCE && address < b.pages + b.page_bytes + FENCE)
        fprintf(stderr, "faulted at byte %td of %s, which has %zu\n", address - b.data, b.name, b.bytes);
}

static void on_fault(int signal, siginfo_t *info, void *context)
{
    (void)context;
    blame(weights, info->si_addr);
    blame(packed, info->si_addr);
    blame(workspace, info->si_addr);
    for (int i = 0; i < port_count; i++)
        blame(ports[i], info->si_addr);
    _exit(128 + signal);
}

static int keeps_subnormals(void)
{
    volatile float tiny = 1e-40f;
    return tiny * 2 > 0;
}

int main(int count, char **arguments)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    at_start = !strcmp(arguments[1], "start");

    char names[port_count][32];
    void *pointers[port_count];
    ports = calloc(port_count, sizeof *ports);
    for (int i = 0; i < port_count; i++)
        sprintf(names[i], i < input_count ? "input %d" : "output %d", i < input_count ? i : i - input_count);

    fenced_measure();
    weights = received("weights", weight_bytes);
    packed = fenced("packed", packed_bytes, 1);
    require(!fenced_pack((const float *)weights.data, packed.data), "packing failed");
    mprotect(packed.pages, packed.page_bytes, PROT_READ);
    release(weights);
    for (int i = 0; i < input_count; i++)
        ports[i] = received(names[i], port_bytes[i]);

    for (int argument = 2; argument < count; argument++) {
        const int threads = atoi(arguments[argument]);
        workspace = fenced("workspace", arena_bytes + threads * scratch_bytes, 1);
        if (at_start) /* no bit of a result may follow what the workspace held */
            memset(workspace.data, 0, workspace.bytes);
        for (int i = input_count; i < port_count; i++)
            ports[i] = fenced(names[i], port_bytes[i], 0);
        for (int i = 0; i < port_count; i++)
            pointers[i] = ports[i].data;
        require(!fenced_run(packed.data, pointers, workspace.data, threads), "the run failed");
        require(keeps_subnormals(), "the floating-point mode was not restored");
        for (int i = input_count; i < port_count; i++) {
            fwrite(ports[i].data, 1, ports[i].bytes, stdout);
            release(ports[i]);
        }
        release(workspace);
    }
    release(packed);
    return 0;
}
