/* tools/gdb/stub.c - --gdb: answers gdb's remote protocol, in all-stop mode. */
#include "tools/extension.h"
#include "tools/gdb/target.h"
#include "tools/gdb/wire.h"
#include "tools/message.h"
#include "vm/debug/debugger.h"

#include <inttypes.h>

#define REFUSAL "E01"

struct stub {
    const char *path;
    struct wire *wire;
    struct debugger debugger;
    struct halt halt;
    int thread;          /* whose registers gdb means */
    size_t threads_told; /* of the list that gdb is reading */
    bool is_awaited;     /* gdb waits for the run to halt */
    struct order order;
    bool has_order;
    GString *reply;
};

/* gdb has numbers of its own, which are Linux's up to SIGTERM with these exceptions. */
static int gdb_signal(int signal)
{
    static const uint8_t numbers[] = {
        [SIGBUS] = 10,  [SIGUSR1] = 30, [SIGUSR2] = 31,   [SIGCHLD] = 20, [SIGCONT] = 19,
        [SIGSTOP] = 17, [SIGTSTP] = 18, [SIGTTIN] = 21,   [SIGTTOU] = 22, [SIGURG] = 16,
        [SIGXCPU] = 24, [SIGXFSZ] = 25, [SIGVTALRM] = 26, [SIGPROF] = 27, [SIGWINCH] = 28,
        [SIGIO] = 23,   [SIGPWR] = 32,  [SIGSYS] = 12};
    enum { GDB_UNKNOWN = 143 };
    if (signal < (int)G_N_ELEMENTS(numbers) && numbers[signal] != 0)
        return numbers[signal];
    return signal <= SIGTERM ? signal : GDB_UNKNOWN;
}

static void append_hex(GString *text, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        g_string_append_printf(text, "%02x", ((const uint8_t *)bytes)[i]);
}

/* Takes a hexadecimal number, and the character after it. */
static uint64_t take_number(const char **text)
{
    char *end = NULL;
    const uint64_t number = g_ascii_strtoull(*text, &end, 16);
    *text = end + (*end != '\0');
    return number;
}

static const char *executable(const struct stub *stub)
{
    return stub->debugger.vm->kernel->first_space->executable;
}

static void tell_halt(struct stub *stub, const char *rest)
{
    const struct halt *halt = &stub->halt;
    (void)rest;
    g_string_printf(stub->reply, "T%02xthread:%x;", gdb_signal(halt->signal), halt->thread);
    if (halt->why == HALT_AFTER_EXEC) {
        g_string_append(stub->reply, "exec:");
        append_hex(stub->reply, executable(stub), strlen(executable(stub)));
        g_string_append_c(stub->reply, ';');
    }
    if (halt->why != HALT_AT_BREAKPOINT)
        return;
    if (halt->breakpoint.kind == BREAK_ON_CHANGE)
        g_string_append_printf(stub->reply, "watch:%" PRIx64 ";", halt->breakpoint.address);
    else
        g_string_append(stub->reply,
                        halt->breakpoint.kind == BREAK_PLANTED ? "swbreak:;" : "hwbreak:;");
}

/* `range` is "offset,length". */
static void send_part(struct stub *stub, const char *range, const void *bytes, size_t size)
{
    const uint64_t asked_offset = take_number(&range);
    const uint64_t asked_length = take_number(&range);
    const size_t offset = MIN(asked_offset, size);
    const size_t length = MIN(MIN(asked_length, PACKET_BYTES / 2 - 1), size - offset);
    g_string_assign(stub->reply, offset + length < size ? "m" : "l");
    if (length > 0)
        g_string_append_len(stub->reply, (const char *)bytes + offset, (gssize)length);
}

/* For `g` if `range` is empty, and else for a part of target.xml. */
static void read_target(struct stub *stub, const char *range)
{
    const struct registers *registers = debugger_registers(&stub->debugger, stub->thread);
    g_autoptr(GString) xml = g_string_new(NULL);
    g_autoptr(GByteArray) values = g_byte_array_new();
    target_describe(registers, !stub->debugger.vm->pc, xml, values);
    if (*range)
        send_part(stub, range, xml->str, xml->len);
    else
        append_hex(stub->reply, values->data, values->len);
}

static void read_auxiliary_vector(struct stub *stub, const char *range)
{
    GBytes *vector = stub->debugger.auxiliary_vector;
    send_part(stub, range, g_bytes_get_data(vector, NULL), g_bytes_get_size(vector));
}

static void read_executable(struct stub *stub, const char *rest)
{
    take_number(&rest);
    send_part(stub, rest, executable(stub), strlen(executable(stub)));
}

static void read_memory(struct stub *stub, const char *rest)
{
    uint8_t bytes[PACKET_BYTES / 2];
    const guest_addr address = take_number(&rest);
    const uint64_t wanted = take_number(&rest);
    const size_t size =
        breakpoints_read(stub->debugger.breakpoints, address, bytes, MIN(wanted, sizeof bytes));
    append_hex(stub->reply, bytes, size);
    if (size == 0)
        g_string_assign(stub->reply, REFUSAL);
}

static void list_more_threads(struct stub *stub, const char *rest)
{
    g_autoptr(GArray) threads = debugger_threads(&stub->debugger);
    (void)rest;
    if (stub->threads_told < threads->len)
        g_string_printf(stub->reply, "m%x", g_array_index(threads, int, stub->threads_told++));
    else
        g_string_assign(stub->reply, "l");
}

static void list_threads(struct stub *stub, const char *rest)
{
    stub->threads_told = 0;
    list_more_threads(stub, rest);
}

/* 0 and -1 mean any. Returns 0 if there is no such thread. */
static int take_thread(const struct stub *stub, const char *text)
{
    const int64_t thread = g_ascii_strtoll(text, NULL, 16);
    return thread <= 0 ? stub->halt.thread
           : thread <= INT_MAX && debugger_registers(&stub->debugger, (int)thread) ? (int)thread
                                                                                   : 0;
}

static void check_thread(struct stub *stub, const char *rest)
{
    g_string_assign(stub->reply, take_thread(stub, rest) != 0 ? "OK" : REFUSAL);
}

static void choose_thread(struct stub *stub, const char *rest)
{
    check_thread(stub, rest);
    stub->thread = take_thread(stub, rest) != 0 ? take_thread(stub, rest) : stub->thread;
}

/* Watchpoints on reads get the empty reply, for "not supported". */
static void change_breakpoint(struct stub *stub, const char *rest, bool adds)
{
    const uint64_t kind = take_number(&rest);
    const guest_addr address = take_number(&rest);
    const uint64_t size = take_number(&rest);
    if (kind > BREAK_ON_CHANGE)
        return;
    const struct breakpoint breakpoint = {(enum breakpoint_kind)kind, address,
                                          (unsigned)MIN(size, UINT_MAX)};
    if (!adds)
        debugger_remove_breakpoint(&stub->debugger, breakpoint);
    g_string_assign(stub->reply,
                    !adds || debugger_add_breakpoint(&stub->debugger, breakpoint) ? "OK" : REFUSAL);
}

static void add_breakpoint(struct stub *stub, const char *rest)
{
    change_breakpoint(stub, rest, true);
}

static void remove_breakpoint(struct stub *stub, const char *rest)
{
    change_breakpoint(stub, rest, false);
}

/* gdb lists a step first. Which threads run, and which signals they get, is not its choice. */
static void resume(struct stub *stub, const char *actions)
{
    g_autofree char *first = g_strndup(actions, strcspn(actions, ";"));
    const char *colon = strchr(first, ':');
    const int thread = take_thread(stub, colon ? colon + 1 : "0");
    stub->order =
        (struct order){g_ascii_tolower(*first) == 's' ? ORDER_STEP : ORDER_CONTINUE, thread};
    stub->has_order = stub->is_awaited = true;
}

static void detach(struct stub *stub, const char *rest)
{
    (void)rest;
    g_string_assign(stub->reply, "OK");
    stub->order.what = ORDER_DETACH;
    stub->has_order = true;
}

static void kill_program(struct stub *stub, const char *rest)
{
    detach(stub, rest);
    stub->order.what = ORDER_KILL;
}

/* Any `monitor` command. */
static void tell_counts(struct stub *stub, const char *rest)
{
    const struct tally tally = debugger_tally(&stub->debugger);
    g_autofree char *text = g_strdup_printf("instructions %" PRIu64 ", skipped %" PRIu64
                                            ", hits %" PRIu64 ", misses %" PRIu64 "\n",
                                            stub->debugger.vm->kernel->instructions,
                                            tally.instructions_skipped, tally.hits, tally.misses);
    (void)rest;
    append_hex(stub->reply, text, strlen(text));
}

/* The first prefix that fits wins. Any other packet gets the empty reply. */
static const struct {
    const char *prefix;
    void (*answer)(struct stub *stub, const char *rest);
    const char *fixed_reply;
} packets[] = {
    {"qSupported", NULL,
     "PacketSize=4000;swbreak+;hwbreak+;exec-events+;vContSupported+;qXfer:features:read+;"
     "qXfer:auxv:read+;qXfer:exec-file:read+"},
    {"qXfer:features:read:target.xml:", read_target, NULL},
    {"qXfer:auxv:read::", read_auxiliary_vector, NULL},
    {"qXfer:exec-file:read:", read_executable, NULL},
    /* So that gdb detaches when it quits, and the run goes on. */
    {"qAttached", NULL, "1"},
    {"qfThreadInfo", list_threads, NULL},
    {"qsThreadInfo", list_more_threads, NULL},
    {"qRcmd,", tell_counts, NULL},
    {"?", tell_halt, NULL},
    {"g", read_target, NULL},
    {"m", read_memory, NULL},
    {"Hg", choose_thread, NULL},
    {"Hc", check_thread, NULL},
    {"T", check_thread, NULL},
    {"Z", add_breakpoint, NULL},
    {"z", remove_breakpoint, NULL},
    {"vCont?", NULL, "vCont;c;C;s;S"},
    {"vCont;", resume, NULL},
    {"D", detach, NULL},
    {"vKill", kill_program, NULL},
    {"k", kill_program, NULL},
    /* Each would change the run. */
    {"G", NULL, REFUSAL},
    {"P", NULL, REFUSAL},
    {"M", NULL, REFUSAL},
};
G_STATIC_ASSERT(PACKET_BYTES == 0x4000);

static void answer(struct stub *stub, const char *packet)
{
    size_t i = 0;
    while (i < G_N_ELEMENTS(packets) && !g_str_has_prefix(packet, packets[i].prefix))
        i++;
    const bool is_known = i < G_N_ELEMENTS(packets);
    g_string_assign(stub->reply, is_known && packets[i].fixed_reply ? packets[i].fixed_reply : "");
    if (is_known && packets[i].answer)
        packets[i].answer(stub, packet + strlen(packets[i].prefix));
    if (!stub->is_awaited)
        wire_send(stub->wire, stub->reply);
}

/* If gdb goes, or ascvm gets a signal, the run goes on by itself. */
static struct order serve(void *context, struct halt halt)
{
    struct stub *stub = context;
    g_autoptr(GString) packet = g_string_new(NULL);
    stub->halt = halt;
    stub->thread = halt.thread;
    if (halt.why == HALT_AT_START) {
        say("waiting for gdb; there, type: target remote %s", stub->path);
        if (stub->debugger.vm->kernel->host.signal != 0 || !wire_accept(stub->wire))
            return (struct order){ORDER_DETACH, 0};
    }
    if (stub->is_awaited) {
        stub->is_awaited = false;
        answer(stub, "?");
    }
    for (stub->has_order = false; !stub->has_order; answer(stub, packet->str))
        if (!wire_receive(stub->wire, packet))
            return (struct order){ORDER_DETACH, 0};
    return stub->order;
}

static bool wants_halt(void *context)
{
    return wire_is_interrupted(((struct stub *)context)->wire);
}

static void *open_stub(struct options *options, GError **error)
{
    struct wire *wire = options->gdb_socket ? wire_listen(options->gdb_socket, error) : NULL;
    if (!wire)
        return NULL;
    struct stub *stub = g_new(struct stub, 1);
    *stub = (struct stub){.path = options->gdb_socket,
                          .wire = wire,
                          .debugger.user = {stub, serve, wants_halt},
                          .reply = g_string_new(NULL)};
    options->vm.driver = debugger_driver(&stub->debugger);
    return stub;
}

static bool close_stub(void *self, struct vm *vm, json_t *stats, GError **error)
{
    g_autofree struct stub *stub = self;
    (void)error;
    if (stub->is_awaited) {
        const struct end end = vm->kernel->end;
        if (end.how == ENDED_BY_SIGNAL || end.how == ENDED_BY_INTERRUPT)
            g_string_printf(stub->reply, "X%02x", gdb_signal(end.code));
        else
            g_string_printf(stub->reply, "W%02x",
                            (uint8_t)json_integer_value(
                                json_object_get(json_object_get(stats, "run"), "exit_status")));
        wire_send(stub->wire, stub->reply);
    }
    wire_close(stub->wire);
    g_bytes_unref(stub->debugger.auxiliary_vector);
    g_string_free(stub->reply, true);
    return true;
}

EXTENSION(open_stub, NULL, close_stub);
