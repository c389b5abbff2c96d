"""Usage: nests.py SEED

Prints a C program: a time loop around a few random loop nests. Some are
parallel, some are not, and some stop being so after many steps. Every access
is within bounds, and the program prints a digest of all that it wrote.
"""
import math
import random
import sys

INTEGERS = ["uint8_t", "uint16_t", "uint32_t", "uint64_t"]
FLOATS = ["float", "double", "double"]
POINTS = 100000
STEPS = 24


class Layout:
    """An affine map that gives each point of a nest an element of its own."""

    def __init__(self, rng, extents):
        order = list(reversed(range(len(extents))))
        if rng.random() < 0.25:
            rng.shuffle(order)
        self.strides = [0] * len(extents)
        self.origin = rng.randrange(9)
        stride = rng.choice([1, 1, 1, 1, 2, 3])
        for axis in order:
            self.strides[axis] = stride
            if rng.random() < 0.15:
                self.strides[axis] = -stride
                self.origin += stride * (extents[axis] - 1)
            stride = stride * extents[axis] + rng.choice([0, 0, 1, 5, 64])
        self.span = stride + 9

    def index(self, offset=0):
        terms = [f"i{axis} * {stride}"
                 for axis, stride in enumerate(self.strides)]
        return " + ".join(terms + [str(self.origin + offset)])

    def neighbour(self, rng):
        """An offset of less than `span`."""
        return rng.choice([0, 1, -1] + self.strides +
                          [-stride for stride in self.strides])


class Nest:
    """A function that sweeps `out`, with its data and its call."""

    def __init__(self, rng, name):
        self.rng = rng
        self.name = name
        self.type = rng.choice(INTEGERS + FLOATS)
        self.extents = [rng.randrange(32, 200)]
        if rng.random() < 0.35:
            self.extents.append(rng.randrange(2, 24))
        self.extents.append(
            POINTS // math.prod(self.extents) + rng.randrange(1, 40))
        self.written = Layout(rng, self.extents)
        self.read = (self.written if self.chance(0.6)
                     else Layout(rng, self.extents))
        # The pool holds `out` and `in`, and a margin on each side of each.
        self.span = max(self.written.span, self.read.span)
        self.inner = f"i{len(self.extents) - 1}"

    def chance(self, probability):
        return self.rng.random() < probability

    def late_step(self):
        """A condition that holds now and then, after many good steps."""
        return (f"(step > {self.rng.randrange(STEPS // 2, STEPS - 5)}"
                f" && step % {self.rng.randrange(1, 5)} == 0)")

    def operand(self):
        index = self.read.index(self.read.neighbour(self.rng))
        if self.chance(0.06):
            offset = self.written.neighbour(self.rng)
            return f"out[{self.written.index(offset)}]"
        if self.chance(0.06):
            # A row that one iteration writes, and all read.
            return "out[{}]".format(
                self.written.index().replace("i0", "step"))
        if self.chance(0.12):
            return f"in[indices[{self.inner}] + i0]"
        return f"in[{index}]"

    def combine(self, old, operands):
        """Floats stay bounded, and integers forget nothing."""
        total = " + ".join(operands)
        if self.type in FLOATS:
            return f"({old} - ({total}) / {len(operands)}) / 2 + 1"
        return f"{old} * 5u + {total}"

    def loop(self, axis):
        first, end = "0", f"n{axis}"
        if axis > 0 and self.chance(0.15):
            first = f"i0 * n{axis} / {2 * self.extents[0]}"
        if axis == 0 and self.chance(0.15):
            first = "step / 2"
        i = f"i{axis}"
        if self.chance(0.2):
            return f"for (long {i} = {end} - 1; {i} >= {first}; {i}--) {{"
        stride = self.rng.choice([1] * 7 + [2])
        return f"for (long {i} = {first}; {i} < {end}; {i} += {stride}) {{"

    def statements(self, operands):
        cell = f"out[{self.written.index()}]"
        lines = [f"{self.type} value = {self.combine(cell, operands)};"]
        guard = ""
        if self.chance(0.25):
            bound = "0.7" if self.type in FLOATS else f"({self.type})-1 / 3"
            guard = f"if ({self.operand()} > {bound}) "
        lines.append(f"{guard}{cell} = value;")
        if self.chance(0.4):
            lines.append(self.rng.choice([
                "carried += value;",
                "carried = value > carried ? value : carried;",
                "carried = carried / 2 + value;",
                f"{self.name}_totals[{self.inner}] += value;",
                f"{self.name}_totals[i0] += value;"]))
        if self.chance(0.15):
            where = self.rng.randrange(self.extents[-1])
            leave = self.rng.choice(["break", "goto done"])
            lines.append(f"if (i0 == stop && {self.inner} >= {where}) "
                         f"{leave};")
        return lines

    def function(self):
        kind, name, inner = self.type, self.name, self.inner
        last = len(self.extents) - 1
        operands = [self.operand() for _ in range(self.rng.randrange(1, 5))]
        sizes = ", ".join(f"long n{axis}" for axis in range(last + 1))
        longest = max(self.extents)
        lines = [
            f"static {kind} {name}_pool[{7 * self.span}], {name}_carried;",
            f"static {kind} {name}_scratch[{longest}];",
            f"static {kind} {name}_totals[{longest}];",
            f"__attribute__((noinline)) void {name}({kind} *out, "
            f"const {kind} *in, long step, long stop, {sizes}) {{",
            f"{kind} carried = {name}_carried;",
            self.loop(0)]
        if self.chance(0.2):
            lines.append("if (i0 == stop) break;")
        lines += [self.loop(axis) for axis in range(1, last)]
        if self.chance(0.25):
            # With a skipped row, the scratch array carries values over.
            guard = "if (i0 != stop) " if self.chance(0.4) else ""
            lines.append(f"{guard}for (long {inner} = 0; {inner} < n{last}; "
                         f"{inner}++) {name}_scratch[{inner}] = "
                         f"{self.operand()};")
            operands.append(f"{name}_scratch[n{last} - 1 - {inner}]")
        lines += [self.loop(last), *self.statements(operands)]
        lines += ["}"] * (last + 1)
        return lines + [f"done: {name}_carried = carried;", "}"]

    def call(self):
        rng, rows = self.rng, self.extents[0]
        out, source = str(self.span), str(4 * self.span)
        if self.chance(0.3):
            out, source = (f"(step % 2 ? {out} : {source})",
                           f"(step % 2 ? {source} : {out})")
        if self.chance(0.35):
            shift = rng.choice([0, 1, abs(self.written.neighbour(rng)),
                                rng.randrange(self.span // 2)])
            when = "1" if self.chance(0.2) else self.late_step()
            source = f"({when} ? {out} + {shift} : {source})"
            if self.chance(0.5):
                out, source = source, out
        sizes = [f"{extent} + zero" for extent in self.extents]
        if self.chance(0.2):
            sizes[0] += f" - {self.late_step()} * {rng.randrange(rows)}"
        stop = f"{self.late_step()} ? step * 37 % {rows} : -1"
        return (f"{self.name}({self.name}_pool + {out}, {self.name}_pool + "
                f"{source}, step, {stop}, {', '.join(sizes)});")

    def fill(self):
        value = "next() >> 8"
        if self.type in FLOATS:
            value = "(next() >> 44) / 1048576.0"
        return (f"for (long i = 0; i < {7 * self.span}; i++) "
                f"{self.name}_pool[i] = {value};")

    def digests(self):
        return [f"digest(&{self.name}_{part}, sizeof {self.name}_{part});"
                for part in ("pool", "scratch", "totals", "carried")]


PRELUDE = r"""#include <stdint.h>
#include <stdio.h>
#include <string.h>
static volatile long zero;
static int indices[4096];
static uint64_t state = 1;
static uint64_t next(void) {
return state = (state ^ state >> 31) * 0x9e3779b97f4a7c15 + 7;
}
static void digest(const void *bytes, size_t size) {
uint64_t word = 0;
size_t i = 0;
for (; i + 8 <= size; i += 8) {
memcpy(&word, (const char *)bytes + i, 8);
state = next() + word;
}
memcpy(&word, (const char *)bytes + i, size - i);
printf("%016lx\n", state = next() + word);
}"""


def program(seed):
    rng = random.Random(seed)
    nests = [Nest(rng, f"nest{i}") for i in range(rng.randrange(1, 4))]
    lines = [PRELUDE]
    for nest in nests:
        lines += nest.function()
    lines.append("int main(void) {")
    lines.append("for (int i = 0; i < 4096; i++) "
                 f"indices[i] = (next() >> 20) % {POINTS // 2};")
    lines += [nest.fill() for nest in nests]
    lines.append(f"for (long step = 0; step < {STEPS}; step++) {{")
    lines += [nest.call() for nest in nests]
    lines.append("}")
    for nest in nests:
        lines += nest.digests()
    return "\n".join(lines + ["}"])


if __name__ == "__main__":
    print(program(int(sys.argv[1])))
