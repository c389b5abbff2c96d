/* vm/pc/devices.c - the ports: two 8259 interrupt controllers, channel 0 of an 8254 timer, the
 * first serial port, and ways to switch off. */
#include "vm/linux/calls.h"
#include "vm/pc/parts.h"

#include <unistd.h>

enum port {
    FIRST_CONTROLLER = 0x20,
    TIMER_COUNT = 0x40,
    TIMER_COMMAND = 0x43,
    KEYBOARD_COMMAND = 0x64,
    SECOND_CONTROLLER = 0xa0,
    DEBUG_CONSOLE = 0xe9,
    DEBUG_EXIT = 0xf4,
    SERIAL = 0x3f8,
    POWER = 0x604,
};

enum { TIMER_HERTZ = 1193182, LONGEST_PERIOD = 65536, TIMER_LINE = 1 };
enum { LOW_BYTE = 1, HIGH_BYTE = 2, BOTH_BYTES = 3 };
enum {
    DATA = 0,
    IDENTIFICATION = 2,
    LINE_CONTROL = 3,
    MODEM_CONTROL = 4,
    LINE_STATUS = 5,
    MODEM_STATUS = 6
};
enum { SELECTS_DIVISOR = 0x80, LOOPS_BACK = 0x10, READY_TO_SEND = 0x60, POLLS_BEFORE_INPUT = 16 };

/* As a BIOS leaves them. */
void pc_reset_devices(struct pc *pc)
{
    struct system *system = &pc->system;
    system->controllers[0] = (struct interrupt_controller){.mask = 0xb8, .first_vector = 8};
    system->controllers[1] = (struct interrupt_controller){.mask = 0x8e, .first_vector = 0x70};
    system->timer_period = LONGEST_PERIOD;
    system->timer_mode = 2;
    system->timer_access = BOTH_BYTES;
}

static uint64_t timer_cycles(struct pc *pc)
{
    return (uint64_t)((__uint128_t)(kernel_nanoseconds(pc->kernel) - pc->system.timer_start) *
                      TIMER_HERTZ / SECOND);
}

static bool timer_repeats(const struct system *system)
{
    return system->timer_mode & 2;
}

uint64_t pc_next_interrupt(struct pc *pc)
{
    struct system *system = &pc->system;
    struct interrupt_controller *controller = &system->controllers[0];
    const uint64_t ticks =
        MIN(timer_cycles(pc) / system->timer_period, timer_repeats(system) ? NEVER : 1);
    if (ticks > system->ticks_seen) {
        controller->requested |= TIMER_LINE;
        system->ticks_seen = ticks;
    }
    if ((controller->mask | controller->in_service) & TIMER_LINE)
        return NEVER;
    if (controller->requested)
        return 0;
    if (!timer_repeats(system) && system->ticks_seen > 0)
        return NEVER;
    return system->timer_start +
           (uint64_t)(((__uint128_t)(ticks + 1) * system->timer_period * SECOND + TIMER_HERTZ - 1) /
                      TIMER_HERTZ);
}

unsigned pc_acknowledge_interrupt(struct pc *pc)
{
    struct interrupt_controller *controller = &pc->system.controllers[0];
    pc_next_interrupt(pc);
    controller->requested = 0;
    controller->in_service = controller->ends_by_itself ? 0 : TIMER_LINE;
    return controller->first_vector;
}

static void write_controller(struct interrupt_controller *controller, bool is_command,
                             uint8_t value)
{
    if (is_command && (value & 0x10)) {
        *controller = (struct interrupt_controller){
            .awaits_vector = true, .setup_bytes_left = (uint8_t)(!(value & 2) + (value & 1))};
    } else if (is_command && (value & 0x08)) {
        controller->reads_in_service = value & 2 ? value & 1 : controller->reads_in_service;
    } else if (is_command) {
        controller->in_service = value & 0x20 ? 0 : controller->in_service;
    } else if (controller->awaits_vector) {
        controller->first_vector = value & 0xf8;
        controller->awaits_vector = false;
    } else if (controller->setup_bytes_left > 0) {
        controller->ends_by_itself = --controller->setup_bytes_left == 0 && (value & 2);
    } else {
        controller->mask = value;
    }
}

static uint16_t timer_count(struct pc *pc)
{
    const uint32_t period = pc->system.timer_period;
    return (uint16_t)(period -
                      (timer_repeats(&pc->system) ? timer_cycles(pc) % period : timer_cycles(pc)));
}

static void command_timer(struct pc *pc, uint8_t value)
{
    struct system *system = &pc->system;
    if (value >> 6 != 0)
        return;
    if (value >> 4 == 0) {
        system->latched_count = timer_count(pc);
        system->has_latched = true;
        return;
    }
    system->timer_access = value >> 4;
    system->timer_mode = value >> 1 & 7;
    system->writes_high_byte = system->reads_high_byte = false;
}

static void write_timer(struct pc *pc, uint8_t value)
{
    struct system *system = &pc->system;
    if (system->timer_access == BOTH_BYTES && (system->writes_high_byte ^= 1)) {
        system->timer_low_byte = value;
        return;
    }
    const uint32_t period =
        system->timer_access == LOW_BYTE
            ? value
            : (uint32_t)value << 8 |
                  (system->timer_access == BOTH_BYTES ? system->timer_low_byte : 0U);
    system->timer_period = period == 0 ? LONGEST_PERIOD : period;
    system->timer_start = kernel_nanoseconds(pc->kernel);
    system->ticks_seen = 0;
}

static uint8_t read_timer(struct pc *pc)
{
    struct system *system = &pc->system;
    const uint16_t count = system->has_latched ? system->latched_count : timer_count(pc);
    const bool high = system->timer_access == BOTH_BYTES ? !(system->reads_high_byte ^= 1)
                                                         : system->timer_access == HIGH_BYTE;
    system->has_latched &= system->reads_high_byte;
    return (uint8_t)(high ? count >> 8 : count);
}

static void print(struct pc *pc, uint8_t byte)
{
    const int64_t result = HOST(pc->kernel, write, STDOUT_FILENO, WORD(&byte), 1);
    if (result == 1)
        host_echo(&pc->kernel->host, STDOUT_FILENO, &byte, 1);
    else if (result != HOST_INTERRUPTED)
        pc_stop(pc, SIGPIPE, "its output cannot be written: %s", g_strerror((int)-result));
}

static void write_serial(struct pc *pc, unsigned index, uint8_t value)
{
    struct system *system = &pc->system;
    system->idle_polls = 0;
    if (index < 2 && (system->serial[LINE_CONTROL] & SELECTS_DIVISOR)) {
        system->divisor[index] = value;
    } else if (index == DATA && !(system->serial[MODEM_CONTROL] & LOOPS_BACK)) {
        print(pc, value);
    } else {
        system->serial[index] = value;
        system->has_input |= index == DATA;
    }
}

/* A guest that keeps asking for the status without sending is waiting for input, and time stands
 * still until that comes. */
static uint8_t serial_status(struct pc *pc)
{
    struct system *system = &pc->system;
    if (!system->has_input && !pc->input_has_ended && ++system->idle_polls >= POLLS_BEFORE_INPUT) {
        system->has_input =
            HOST(pc->kernel, read, STDIN_FILENO, WORD(&system->serial[DATA]), 1) == 1;
        system->idle_polls = 0;
        pc->input_has_ended = !system->has_input;
    }
    return READY_TO_SEND | system->has_input;
}

static uint8_t read_serial(struct pc *pc, unsigned index)
{
    const uint8_t nothing_pending = 1;
    const uint8_t connected = 0xb0;
    struct system *system = &pc->system;
    if (index < 2 && (system->serial[LINE_CONTROL] & SELECTS_DIVISOR))
        return system->divisor[index];
    system->has_input &= index != DATA;
    return index == LINE_STATUS      ? serial_status(pc)
           : index == IDENTIFICATION ? nothing_pending
           : index == MODEM_STATUS   ? connected
                                     : system->serial[index];
}

static struct interrupt_controller *controller_at(struct pc *pc, uint16_t port)
{
    return (port & ~0x81) == FIRST_CONTROLLER ? &pc->system.controllers[port >= SECOND_CONTROLLER]
                                              : NULL;
}

uint8_t pc_read_port(struct pc *pc, uint16_t port)
{
    const struct interrupt_controller *controller = controller_at(pc, port);
    pc_next_interrupt(pc);
    if (controller)
        return port & 1                       ? controller->mask
               : controller->reads_in_service ? controller->in_service
                                              : controller->requested;
    if ((port & ~7) == SERIAL)
        return read_serial(pc, port & 7U);
    return port == TIMER_COUNT ? read_timer(pc) : port == KEYBOARD_COMMAND ? 0 : UINT8_MAX;
}

void pc_write_port(struct pc *pc, uint16_t port, uint32_t value)
{
    const uint32_t power_off = 0x2000;
    const uint32_t reset = 0xfe;
    pc_next_interrupt(pc);
    if (controller_at(pc, port))
        write_controller(controller_at(pc, port), !(port & 1), (uint8_t)value);
    else if ((port & ~7) == SERIAL)
        write_serial(pc, port & 7U, (uint8_t)value);
    else if (port == TIMER_COUNT)
        write_timer(pc, (uint8_t)value);
    else if (port == TIMER_COMMAND)
        command_timer(pc, (uint8_t)value);
    else if (port == DEBUG_CONSOLE)
        print(pc, (uint8_t)value);
    else if (port == DEBUG_EXIT)
        pc_exit(pc, (uint8_t)(value << 1 | 1));
    else if ((port == POWER && value == power_off) || (port == KEYBOARD_COMMAND && value == reset))
        pc_exit(pc, 0);
}
