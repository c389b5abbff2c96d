# The programs that `make demo` and `make bench` time. All are built as anyone would build them.
PROGRAM_FOLDERS := papers/kernels papers/loops papers/carried papers/numeric papers/relaxed papers/untuned
PROGRAM_HEADERS := $(wildcard $(addsuffix /*.h*,$(PROGRAM_FOLDERS)) papers/numeric/*.inc)
PROGRAMS := $(basename $(notdir $(wildcard $(foreach kind,c cpp f90,$(addsuffix /*.$(kind),$(PROGRAM_FOLDERS))))))
SEVEN_KERNELS := collatz ising 3sum readmap gemm cov 2mm
WITH_OPENMP = $(basename $(notdir $(shell grep -l 'omp parallel' papers/numeric/*)))

vpath %.c $(PROGRAM_FOLDERS)
vpath %.cpp $(PROGRAM_FOLDERS)
vpath %.f90 $(PROGRAM_FOLDERS)

$(BUILD)/programs/%: %.c $(PROGRAM_HEADERS) | $(BUILD)/programs
	gcc -O2 -o $@ $< -lm
$(BUILD)/programs/%: %.cpp $(PROGRAM_HEADERS) | $(BUILD)/programs
	g++ -O2 -o $@ $<
$(BUILD)/programs/%: %.f90 $(PROGRAM_HEADERS) | $(BUILD)/programs
	gfortran -O2 -o $@ $<
$(BUILD)/programs/%.openmp: %.c $(PROGRAM_HEADERS) | $(BUILD)/programs
	gcc -O2 -fopenmp -o $@ $< -lm
$(BUILD)/programs/%.openmp: %.cpp $(PROGRAM_HEADERS) | $(BUILD)/programs
	g++ -O2 -fopenmp -o $@ $<
$(BUILD)/programs/%.openmp: %.f90 $(PROGRAM_HEADERS) | $(BUILD)/programs
	gfortran -O2 -fopenmp -o $@ $<
$(BUILD)/programs/%.autopar: %.c $(PROGRAM_HEADERS) | $(BUILD)/programs
	gcc -O2 -ftree-parallelize-loops=2 -o $@ $<

$(BUILD)/programs:
	@mkdir -p $@

$(BUILD)/bare-unicorn: $(call objects,$(LIBRARY_SOURCES) papers/bare_unicorn.c)
	@$(CC) -pie $(CFLAGS) -o $@ $^ $(LINK_LIBRARIES)

$(BUILD)/thaw-cost: $(call objects,papers/thaw_cost.c)
	@$(CC) -pie $(CFLAGS) -o $@ $^

programs: $(addprefix $(BUILD)/programs/,$(PROGRAMS))

bench-programs: programs $(BUILD)/bare-unicorn $(BUILD)/thaw-cost $(WITH_OPENMP:%=$(BUILD)/programs/%.openmp) \
    $(foreach kernel,$(SEVEN_KERNELS),$(addprefix $(BUILD)/programs/$(kernel),.openmp .autopar))
