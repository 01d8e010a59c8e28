// For each kernel, a function that calls it with CUDA's array of argument pointers, and its C++ signature.
#pragma once
#include <utility>

namespace host {

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), void** values, std::index_sequence<I...>) {
    kernel(*static_cast<Parameters*>(values[I])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** values) {
    call(kernel, values, std::index_sequence_for<Parameters...>{});
}

// The compiler spells out the types, with every alias resolved: "... [with Kernel = void(float*, int)]".
template <class Kernel>
const char* signature() { return __PRETTY_FUNCTION__; }

template <class... Parameters>
int size_of(void (*)(Parameters...), int index) {
    int sizes[] = {sizeof(Parameters)...};
    return sizes[index];
}

}  // namespace host

#define EXPORTED extern "C" [[gnu::visibility("default")]]
#define EXPORT_KERNEL(name)                                               \
    EXPORTED void run_##name(void** values) { host::call(name, values); } \
    EXPORTED int size_##name(int i) { return host::size_of(name, i); }    \
    EXPORTED const char* signature_##name() { return host::signature<decltype(name)>(); }
