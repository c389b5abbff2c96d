/* A kernel for the bare machine, in 32 or 64 bits: it takes an exception, and then counts Collatz
 * steps while a timer ticks. docs/guests.md says how to build it. */
#include <stdint.h>

#ifndef COUNT
#define COUNT 60000
#endif

enum { SERIAL = 0x3f8, CONTROLLER = 0x20, TIMER = 0x40, DEBUG_EXIT = 0xf4 };
enum { INVALID_OPCODE = 6, PAGE_FAULT = 14, TIMER_VECTOR = 32, CODE_SEGMENT = 8 };

#ifdef __i386__
__asm__(".section .note.multiboot, \"a\"; .balign 4; .long 0x1badb002, 0, -0x1badb002; .text\n"
        ".globl _start; _start: mov $0x800000, %esp; call kernel_main");
#define CODE_DESCRIPTOR 0x00cf9a000000ffff
#else
__asm__(".globl _start; _start: call kernel_main");
#define CODE_DESCRIPTOR 0x00af9a000000ffff
#endif

struct frame {
    uintptr_t rip;
};

struct __attribute__((packed)) table {
    uint16_t limit;
    const void *base;
};

static uint32_t idt[TIMER_VECTOR + 1][sizeof(void *) / 2];
static volatile uint32_t ticks;

static void out(uint16_t port, uint8_t value)
{
    __asm__ volatile("outb %0, %1" : : "a"(value), "Nd"(port));
}

static void print(const char *text, uint32_t number)
{
    char digits[10];
    int count = 0;
    do
        digits[count++] = (char)('0' + number % 10);
    while ((number /= 10) != 0);
    for (; *text; text++)
        out(SERIAL, (uint8_t)*text);
    while (count > 0)
        out(SERIAL, (uint8_t)digits[--count]);
    out(SERIAL, '\n');
}

static __attribute__((interrupt)) void on_tick(struct frame *frame)
{
    (void)frame;
    ticks++;
    __asm__ volatile("outb %0, %1" : : "a"((uint8_t)0x20), "N"(CONTROLLER));
}

static __attribute__((interrupt)) void skip_invalid_opcode(volatile struct frame *frame)
{
    frame->rip += 2;
}

static void set_gate(int vector, uintptr_t handler)
{
    idt[vector][0] = CODE_SEGMENT << 16 | (handler & 0xffff);
    idt[vector][1] = (handler & 0xffff0000) | 0x8e00;
}

static void start_interrupts(void)
{
    static uint64_t gdt[] = {0, CODE_DESCRIPTOR, 0x00cf92000000ffff};
    const uint16_t at_100_hertz = 11932;
    set_gate(INVALID_OPCODE, (uintptr_t)skip_invalid_opcode);
    set_gate(TIMER_VECTOR, (uintptr_t)on_tick);
    __asm__ volatile("lgdt %0; lidt %1"
                     :
                     : "m"((struct table){sizeof gdt - 1, gdt}),
                       "m"((struct table){sizeof idt - 1, idt})
                     : "memory");
    out(CONTROLLER, 0x11);
    for (const uint8_t *setting = (const uint8_t[]){TIMER_VECTOR, 4, 1, 0xfe, 0}; *setting;
         setting++)
        out(CONTROLLER + 1, *setting);
    out(TIMER + 3, 0x34);
    out(TIMER, (uint8_t)at_100_hertz);
    out(TIMER, at_100_hertz >> 8);
    __asm__ volatile("sti");
}

#ifdef PAGING
enum { LARGE_PAGE = 0x83, ENTRIES = 4096 / sizeof(uintptr_t) };
#define ALIAS 0x40000000

static _Alignas(4096) volatile uintptr_t tables[3][ENTRIES];
static volatile uintptr_t faulting_address;

/* Maps the first large page once more, at ALIAS. */
static __attribute__((interrupt)) void map_alias(struct frame *frame, uintptr_t code)
{
    (void)frame;
    __asm__ volatile("mov %%cr2, %0" : "=r"(faulting_address));
    faulting_address += code;
    if (sizeof(void *) == 8)
        tables[1][1] = (uintptr_t)tables[2] | 3;
    else
        tables[2][ALIAS >> 22] = LARGE_PAGE;
}

static void start_paging(void)
{
    for (uintptr_t i = 0; i < 64; i++)
        tables[2][i] = i * ENTRIES * 4096 | LARGE_PAGE;
    tables[0][0] = (uintptr_t)tables[1] | 3;
    tables[1][0] = (uintptr_t)tables[2] | 3;
    set_gate(PAGE_FAULT, (uintptr_t)map_alias);
    __asm__ volatile("mov %0, %%cr4; mov %1, %%cr3; mov %2, %%cr0"
                     :
                     : "r"((uintptr_t)(sizeof(void *) == 8 ? 0x20 : 0x10)),
                       "r"(tables[sizeof(void *) == 8 ? 0 : 2]), "r"((uintptr_t)0x80000011)
                     : "memory");
    *(volatile uint32_t *)(ALIAS + 0x5000) = 77;
    print("fault and code ", (uint32_t)(faulting_address - ALIAS));
    print("through the other page ", *(volatile uint32_t *)0x5000);
    print("accessed and dirty ", tables[2][0] >> 5 & 3);
}
#endif

void kernel_main(void);
void kernel_main(void)
{
    uint32_t steps = 0;
    start_interrupts();
    __asm__ volatile("ud2");
#ifdef PAGING
    start_paging();
#endif
    for (uint32_t number = 1; number <= COUNT; number++)
        for (uint64_t n = number; n != 1; steps++)
            n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    print("steps ", steps);
    while (ticks < 3)
        __asm__ volatile("hlt");
    print("the timer has ticked at least ", 3);
    out(DEBUG_EXIT, 0);
}
