#ifndef ASCVM_VM_PC_PARTS_H
#define ASCVM_VM_PC_PARTS_H

/* vm/pc/parts.h - the insides of the machine, shared by its files. */
#include "vm/pc/pc.h"

enum segment_register { ES, CS, SS, DS, FS, GS, SEGMENT_REGISTERS };
enum vector {
    DIVIDE_ERROR = 0,
    BREAKPOINT = 3,
    OVERFLOW = 4,
    INVALID_OPCODE = 6,
    DOUBLE_FAULT = 8,
    NOT_PRESENT = 11,
    PROTECTION_FAULT = 13,
    PAGE_FAULT = 14,
    X87_ERROR = 16,
    SIMD_ERROR = 19
};

#define CR0_PROTECTED BIT(0)
#define CR0_WRITE_PROTECT BIT(16)
#define CR0_PAGING BIT(31)
#define CR4_LARGE_PAGES BIT(4)
#define CR4_PAE BIT(5)
#define EFER_LONG_ENABLED BIT(8)
#define EFER_LONG_ACTIVE BIT(10)
#define EFER_NO_EXECUTE BIT(11)
#define RFLAGS_INTERRUPTS BIT(9)

struct table_register {
    uint64_t base;
    uint64_t limit;
};

struct interrupt_controller {
    uint8_t requested, in_service, mask, first_vector;
    uint8_t setup_bytes_left, awaits_vector, reads_in_service, ends_by_itself;
};

/* What the registers lack. A copy lies in the last page of the state, so hashes and traces cover
 * it. It has no padding. */
struct system {
    uint64_t cr[9];
    uint64_t efer, kernel_gs_base;
    struct table_register gdt, idt;
    uint64_t task_base;
    uint16_t selectors[SEGMENT_REGISTERS], task_selector;
    uint8_t interrupts_enabled, has_built_in_map;
    uint64_t interrupts_held_until; /* an instruction count */

    struct interrupt_controller controllers[2];
    uint64_t timer_start, ticks_seen; /* in nanoseconds; in periods since then */
    uint32_t timer_period;            /* in the timer's cycles */
    uint16_t latched_count;
    uint8_t timer_mode, timer_access, timer_low_byte, writes_high_byte, reads_high_byte,
        has_latched;
    uint8_t serial[8], divisor[2];
    uint8_t has_input, idle_polls;
};

struct pc {
    struct kernel *kernel;
    struct space *space;
    struct registers *registers;
    struct engine *engine;
    struct system system;
    struct system mirrored;
    bool halted;
    bool input_has_ended;
    uint64_t refetched_at;
    char *problem;

    /* Set by whatever fails, for its caller to raise. */
    struct exception {
        bool pending;
        enum vector vector;
        uint64_t code;
    } exception;
};

/* pc.c. Both return false. */
bool pc_raise(struct pc *pc, enum vector vector, uint64_t code);
G_GNUC_PRINTF(3, 4) bool pc_stop(struct pc *pc, int signal, const char *format, ...);
void pc_exit(struct pc *pc, int status);

/* pc_memory.c. Each returns false after raising an exception, or stopping the machine. */
bool pc_translate(void *context, guest_addr linear, unsigned need, guest_addr *physical);
bool pc_load(struct pc *pc, guest_addr linear, void *bytes, size_t size);
bool pc_store(struct pc *pc, guest_addr linear, const void *bytes, size_t size);
bool pc_push(struct pc *pc, uint64_t value, size_t size);
bool pc_pop(struct pc *pc, uint64_t *value, size_t size);
bool pc_no_memory(struct pc *pc, guest_addr address);
void pc_follow_control_registers(struct pc *pc);

/* pc_segments.c, likewise. */
bool pc_load_segment(struct pc *pc, enum segment_register which, uint64_t selector);
bool pc_load_task_register(struct pc *pc, uint64_t selector);
uint64_t pc_rflags(const struct pc *pc);
void pc_set_rflags(struct pc *pc, uint64_t rflags);
/* `code` may be NULL. */
bool pc_enter_gate(struct pc *pc, unsigned vector, const uint64_t *code);
bool pc_return_from_gate(struct pc *pc, size_t width);

/* pc_instructions.c, likewise. */
bool pc_execute(struct pc *pc, const struct instruction *instruction);

/* pc_devices.c */
void pc_reset_devices(struct pc *pc);
uint8_t pc_read_port(struct pc *pc, uint16_t port);
void pc_write_port(struct pc *pc, uint16_t port, uint32_t value);
/* When the controller will next have an interrupt to give, in nanoseconds, or NEVER. */
uint64_t pc_next_interrupt(struct pc *pc);
/* Returns its vector. */
unsigned pc_acknowledge_interrupt(struct pc *pc);

#endif
