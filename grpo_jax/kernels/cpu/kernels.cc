// The kernels' signatures, as the Python files beside this one call them.
#include "paged_attention.h"
#include "product.h"
#include "stream_attention.h"

static auto with_threads() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }
static auto with_stream() {
  return with_threads().Arg<Floats>().Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>().Arg<Indices>();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(grpo_jax_product, Guarded<product>::call,
                              with_threads()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Ret<Floats>()
                                  .Attr<Index>("left_axis")
                                  .Attr<Index>("right_axis")
                                  .Attr<bool>("bfloat16"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(grpo_jax_paged_attention, Guarded<paged_attention>::call,
                              with_threads().Arg<Floats>().RemainingArgs().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(grpo_jax_stream_attention, Guarded<stream_attention>::call,
                              with_stream().Ret<Floats>().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(grpo_jax_stream_attention_gradient, Guarded<stream_attention_gradient>::call,
                              with_stream().Arg<Floats>().Arg<Floats>().Arg<Floats>().RemainingRets());
