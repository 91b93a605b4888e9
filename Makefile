# make          builds ./run
# make demo     writes some Shakespeare with the two small models in models/
# make test     runs the tests
# make bench    measures speed on random weights; PEER=path/to/llama-bench runs in turn with it
# make models/NAME.gguf   downloads a model that models.txt lists

CFLAGS ?= -O3
BUILD ?= build
RUN ?= ./run
MODELS ?= models.txt
CASES ?= bitnet-2b bonsai-1.7b

# These stay when CFLAGS is replaced. Fused multiply-adds would change the bits; the other two
# -f flags change no result, but let loops with a comparison or a square root be vectorized.
REQUIRED = -std=c11 -I. -pthread -ffp-contract=off -fno-trapping-math -fno-math-errno
WARNINGS = -Wall -Wextra
COMPILE = $(CC) $(REQUIRED) $(WARNINGS) $(CPPFLAGS) $(CFLAGS)
LINK = $(COMPILE) $(LDFLAGS) -o $@ $(filter-out %.h,$^) -lm $(LDLIBS)

# Only a kernel set's own file may use its instructions. If the compiler does not know the flags,
# the file is built without them and holds an empty set.
if_known = $(shell $(CC) $(CFLAGS) -Werror $(1) -E -x c /dev/null >/dev/null 2>&1 && echo $(1))
AVX2 = -mavx2 -mfma -mf16c
FLAGS_avx2 = $(call if_known,$(AVX2))
FLAGS_avx512 = $(call if_known,$(AVX2) -mavx512f -mavx512bw -mavx512vl -mavx512vnni)

ENGINE = $(patsubst %.c,$(BUILD)/%.o,$(filter-out run.c,$(wildcard *.c kernels/*.c)))
CLI = $(patsubst %.c,$(BUILD)/%.o,$(wildcard cli/*.c))
TESTS = $(patsubst %.c,$(BUILD)/%,$(wildcard tests/test_*.c))

$(RUN): $(BUILD)/run.o $(CLI) $(ENGINE)
	$(LINK)

$(BUILD)/%.o: %.c $(BUILD)/command
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS_$(*F)) -MMD -MP -c -o $@ $<

# Changes when the compiler or its flags do, so that objects of two builds are never mixed.
$(BUILD)/command: FORCE
	@mkdir -p $(@D)
	@echo '$(COMPILE) $(LDFLAGS)' | cmp -s - $@ || echo '$(COMPILE) $(LDFLAGS)' >$@

$(TESTS): %: %.o $(CLI) $(ENGINE)
	$(LINK)

$(BUILD)/tests/http_server $(BUILD)/tools/random_model: %: %.o
	$(LINK)

demo: $(RUN)
	@$(RUN) models/demo-bitnet.gguf -p "ROMEO:" -n 160 --seed 1
	@echo
	@$(RUN) models/demo-bonsai.gguf -p "JULIET:" -n 160 --seed 1

test: $(RUN) $(TESTS) $(BUILD)/tests/http_server $(BUILD)/tools/random_model
	@BUILD=$(BUILD) RUN=$(RUN) sh tests/run.sh $(TESTS) $(wildcard tests/test_*.sh)

bench: $(RUN) $(BUILD)/tools/random_model
	@BUILD=$(BUILD) RUN=$(RUN) sh tools/bench.sh $(CASES)

models/%.gguf:
	@sh tools/download.sh $(MODELS) $@

clean:
	rm -rf $(BUILD) $(RUN)

.PHONY: demo test bench clean FORCE
-include $(wildcard $(BUILD)/*.d $(BUILD)/*/*.d)
