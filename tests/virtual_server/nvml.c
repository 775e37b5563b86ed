/* NVML's functions, which the tests' fake NVML answers for the host of this process. */
#include "tests/virtual_server/machine.h"

/* Each is an indirect function: dlsym calls its resolver, and returns the fake's own function. */
#define EXPORT(field, symbol, ...)                                                 \
    __attribute__((used)) static nvml_result (*resolve_##field(void))(__VA_ARGS__) \
    {                                                                              \
        return fake_nvml(machine_own_server())->field;                             \
    }                                                                              \
    nvml_result symbol(__VA_ARGS__) __attribute__((ifunc("resolve_" #field)));

NVML_FUNCTIONS(EXPORT)

/* PyTorch calls the first version of this function. */
nvml_result nvmlInit(void)
{
    return fake_nvml(machine_own_server())->init();
}
